"""Reading a guest's registers with neither the gdb stub nor a stop that a debugger would see.

QEMU's stub serves one client, and tells it of every pause. So beside a debugger, the registers come
from the monitor, and those that the monitor does not show come from QEMU's process.
"""
