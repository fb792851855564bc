- id: kernelsum
  name: kernelsum
  description: Check kernel packages against their manifests.
  entry: kernelsum verify --quiet
  language: python
  # The targets come from `args` or [tool.kernelsum]. A deleted file must start the check too.
  pass_filenames: false
  always_run: true
