"""RISC-V, in 32 and 64 bits."""
