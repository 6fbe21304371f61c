"""Comparing profiles. docs/comparing.md gives the method."""
