"""The few plain values and file helpers that the command line shares with every operation.

The command line imports only operations, outputs, errors and notices, so it takes these from here.
This module is loaded at every start, and must stay free of slow imports.
"""

from pathlib import Path

from guestprof.capture.engines import AUTO, ENGINES
from guestprof.files import DEFAULT_RECORDING, GivenPath, write_all

__all__ = ["DEFAULT_RECORDING", "STATS_AFTER_LAUNCH_S", "GivenPath", "write_all"]

# How long `stats get` waits for a guest that it has launched to get through its firmware.
STATS_AFTER_LAUNCH_S = 3.0

# The choices of --engine.
AUTO_ENGINE = AUTO
ENGINE_NAMES = tuple(each.name for each in ENGINES if each.is_for_users)

# The choices of --event, and how many instructions lie between two stacks.
EVENTS = TIME, INSTRUCTIONS = "time", "instructions"
PERIOD, SHORTEST_PERIOD, LONGEST_PERIOD = 250_000, 100, 10**12

# Where `ab` keeps its recordings, when it gives up, and how long it lets one run take.
AB_FOLDER, AB_MOST_RUNS, AB_TIMEOUT_S = Path("guestprof-ab"), 70, 600.0

DUMP_INTERVAL_S = 0.2
# A guest that has only just been launched is still in its firmware.
DUMP_WAIT_AFTER_LAUNCH_S = 3.0
MOST_DUMPS = 1000
# How often a second `record --waiting` samples each thread.
WAITING_RATE = 20.0
