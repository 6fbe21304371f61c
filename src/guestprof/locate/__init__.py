"""Which file is this code, and at which bias."""
