"""The demo's guest: a small x86-64 kernel with one slow function for a profile to find."""
