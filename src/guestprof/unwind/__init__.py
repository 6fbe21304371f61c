"""Walks a stack: from registers and copied memory to callers and the reason why the walk ended."""
