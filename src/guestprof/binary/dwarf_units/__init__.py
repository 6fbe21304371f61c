"""Lines and inlined frames, read one compilation unit at a time.

This is slower than the index of `binary/lines.py`, and is for what that index lacks or gets wrong:
assembly, units with only line tables, split DWARF, files that dwz has shrunk, and addresses that
several functions claim. pyelftools runs the line programs. It cannot read the entries of split
DWARF, so those are read here.
"""
