"""Runs commands and copies files in a guest, over ssh or a serial console, or on this machine.

Start at `opening.open_shell`.
"""
