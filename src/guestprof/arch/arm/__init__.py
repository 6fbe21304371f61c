"""32-bit Arm: the A profile and Cortex-M."""
