"""Questions about one file: symbols, lines, unwind tables, code bytes."""
