"""Questions about one file: its symbols, lines, unwind tables, variables and code.

`image.Image` is where the other packages start. Every address here is a link address.
"""
