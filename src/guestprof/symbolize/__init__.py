"""Names, lines and inlined frames for addresses."""
