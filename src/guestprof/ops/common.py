"""The few plain values and file helpers that the command line shares with every operation.

The command line imports only operations, outputs, errors and notices, so it takes these from here.
This module is loaded at every start, and must stay free of slow imports.
"""

from guestprof.files import DEFAULT_RECORDING, GivenPath, write_all

__all__ = ["DEFAULT_RECORDING", "GivenPath", "write_all"]
