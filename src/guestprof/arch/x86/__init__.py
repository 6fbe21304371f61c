"""x86, in its 16-, 32- and 64-bit modes."""
