"""Write, convert and compare manifests."""
