"""Opening a guest."""
