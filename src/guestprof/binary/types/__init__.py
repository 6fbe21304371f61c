"""The types in a file's DWARF. Only the entries that a question needs are decoded."""
