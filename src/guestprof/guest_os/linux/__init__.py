"""What Linux shows in /proc, read on this machine or through a shell in a guest."""
