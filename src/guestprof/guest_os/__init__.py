"""What is particular to one guest operating system, or to one kernel's variables."""
