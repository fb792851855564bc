"""Authenticate manifests, offline: pins, keys, Sigstore bundles and provenance."""
