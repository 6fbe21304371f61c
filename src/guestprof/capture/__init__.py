"""The clock and the engines. Yields raw snapshots, and knows no files."""
