"""The stages of a verification. `pipeline.check` runs them in order."""
