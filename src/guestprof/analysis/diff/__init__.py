"""Comparing profiles from before and after a change. docs/comparing.md gives the method.

A run is one profile, and a side is all the runs from before, or all from after.
`comparing.compare` is the entry point, and returns a `comparison.Comparison`.
"""
