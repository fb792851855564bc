"""Say how two ELF libraries, or two files of GPU code, differ.

The modules of this part need pyelftools, which is slow to import. Import them only when there is a library
to look into.
"""

ELF_MAGIC = b"\x7fELF"
