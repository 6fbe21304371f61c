"""Where a guest is to be found."""

from pathlib import Path
from typing import NamedTuple

from guestprof.guest.address import Address


class Target(NamedTuple):
    """How to reach a guest that already exists. `vmm.opening.open_guest` opens one."""

    # A QMP socket, a gdb stub, and the process of the virtual machine monitor. Any one is enough.
    qmp: Address | None = None
    gdb: Address | None = None
    pid: int | None = None
    # In place of those, a file of moments that `guest.saved.MomentSaver` wrote.
    saved: Path | None = None
    # Or a file in which the VMM has saved the guest's memory and registers.
    core: Path | None = None
