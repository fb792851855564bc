"""On PYTHONPATH, this makes StringZilla see a CPU without AVX-512, so that kernelsum hashes with hashlib."""

import stringzilla

stringzilla.reset_capabilities(["serial"])
