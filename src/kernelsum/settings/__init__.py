"""What a run is asked to do, from keywords, the command line or `[tool.kernelsum]`."""
