"""The library of engine `inside`, which samples from within QEMU's process, and our side of it.

The C source is in `library/`, and `start.c` there is the place to begin reading. `build.py`
compiles it, and the shim has QEMU load it. The sampler then connects (`connection.py`), sends a
plan of what to copy (`plan.py`), and reads what was copied from shared memory (`records.py`).

These files lie beside the QMP socket of a QEMU that was launched for the engine. The shim spells
their names out for itself.
"""

# A link to the compiled library, at a path that LD_PRELOAD can hold.
LIBRARY_LINK = "inside.so"
# The socket on which the library listens.
SOCKET = "inside"
# If the library could not be loaded: the cause and the remedy, as a JSON list.
OBSTACLE = "inside-obstacle"
