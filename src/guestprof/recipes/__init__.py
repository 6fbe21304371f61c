"""Recipes: plain data that say how to get a value from a guest, with no need of its types."""
