"""Everything that knows QEMU: its command line, its protocols, its process and its structures.

A remark that begins with "Source" says where a fact about QEMU can be checked. The releases in
brackets are those in whose source it was found to hold. Paths are as in 10.0, unless a release is
named with them. Two moves are not named each time: in 7.2, `system/` is `softmmu/`, and what is in
`gdbstub/system.c` is in `gdbstub/gdbstub.c`.
"""
