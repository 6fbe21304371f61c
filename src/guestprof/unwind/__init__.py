"""Registers and memory in; addresses and the reason the walk ended out."""
