"""A shell in a guest, over the user's ssh or a serial console. Start at `opening.open_shell`."""
