"""One file per verb. All printing and exit codes are here."""
