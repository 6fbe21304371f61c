"""Counters, processes and the state of a system, as text and as JSON."""
