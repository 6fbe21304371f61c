"""Spans of C and C++ guests: the header that writes them, and reading them from outside."""
