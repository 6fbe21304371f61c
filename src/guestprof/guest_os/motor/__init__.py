"""What Motor OS shows through its own programs."""
