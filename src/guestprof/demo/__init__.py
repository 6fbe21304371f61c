"""A small kernel with a fault worth finding."""
