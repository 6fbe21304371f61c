"""Lets `python -m guestprof` run the command."""

from guestprof.cli.main import main

main()
