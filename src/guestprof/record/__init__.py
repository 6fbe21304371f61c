"""Connects the stages into a recording."""
