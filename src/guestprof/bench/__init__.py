"""The benchmark kit. A C program measures; statistics and presentation are here."""
