"""Benchmark results as text, Markdown, JSON and SVG."""
