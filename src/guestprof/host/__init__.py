"""What the host's kernel offers: another process's memory, ptrace, scheduling, the watchdog."""
