"""Formatting results as text, JSON, pictures, pages and the files of other tools."""
