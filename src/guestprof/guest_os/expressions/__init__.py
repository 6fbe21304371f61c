"""C expressions over a file's debug information, which compile to recipes and are never run."""
