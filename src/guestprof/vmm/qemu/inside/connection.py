"""The sampler's side of the conversation with the library, which `library/server.c` describes."""

import json
import mmap
import os
import select
import socket
import struct
import time
from contextlib import suppress
from pathlib import Path

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.host.loaded_files import mappings
from guestprof.vmm.qemu.inside import LIBRARY_LINK, OBSTACLE, SOCKET
from guestprof.vmm.qemu.inside.build import LIBRARY_NAME
from guestprof.vmm.qemu.inside.records import SHARED_SIZE
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S
from guestprof.vmm.qemu.vm import Vm

_PLAN, _START, _STOP, _BEGIN, _END = range(1, 6)
_WORD, _ORDER, _PEER = struct.Struct("=Q"), struct.Struct("=QQ"), struct.Struct("=iII")
# The library's thread starts before QEMU's own, so only a very busy host makes us wait at all.
_LISTENS_WITHIN_S = 2.0


def library_folder(vm: Vm) -> Path | None:
    """Return the folder of the library's files, or None if this QEMU was not launched for it."""
    if not (vm.qmp and vm.local) or vm.qmp.link.address.port is not None:
        return None
    folder = Path(vm.qmp.link.address.place).parent
    is_ours = any(os.path.lexists(folder / name) for name in (LIBRARY_LINK, OBSTACLE))
    return folder if is_ours else None


class Connection:
    """A connection to the library in the QEMU with the process id `pid`.

    Closing it, or dying, ends all sampling. Making one raises UnavailableError if the library is
    not there or is taken. Its owner closes `shared` and `process_descriptor`.
    """

    def __init__(self, folder: Path, pid: int) -> None:
        with suppress(FileNotFoundError):
            raise UnavailableError(*json.loads((folder / OBSTACLE).read_text()))
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(REPLY_TIMEOUT_S)
        # Answers that we have not waited for.
        self._unanswered = 0
        try:
            self._connect(folder / SOCKET, pid)
            greeting, descriptors, _, _ = socket.recv_fds(self._socket, _WORD.size, 2)
            if len(descriptors) < 2:
                raise UnavailableError(
                    "Another guestprof is sampling through its library.", "End that first."
                )
        except OSError as error:
            self.close()
            raise UnavailableError(f"Its library does not answer: {error}.") from error
        except BaseException:
            self.close()
            raise
        # The id of the library's thread.
        (self.thread,) = _WORD.unpack(greeting)
        # QEMU's /proc/self/mem, which needs no right to trace it.
        shared, self.process_descriptor = descriptors
        self.shared = mmap.mmap(shared, SHARED_SIZE)
        os.close(shared)

    def _connect(self, path: Path, pid: int) -> None:
        deadline = time.monotonic() + _LISTENS_WITHIN_S
        while self._socket.connect_ex(str(path)):
            is_loaded = any(LIBRARY_NAME in each.name for each in mappings(pid))
            if not is_loaded or time.monotonic() > deadline:
                raise _not_loaded()
            time.sleep(0.01)
        peer = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        if _PEER.unpack(peer)[0] != pid:
            raise _not_loaded()

    def set_plan(self, plan: bytes) -> None:
        """Have the library follow a plan. `wait` tells when it does."""
        self._send(_ORDER.pack(_PLAN, len(plan) // _WORD.size) + plan)

    def set_ticking(self, is_on: bool) -> None:
        self._send(_ORDER.pack(_START if is_on else _STOP, 0))

    def begin_stretch(self) -> None:
        """Have the library count from here on, and heed the function that ends the recording."""
        self._send(_ORDER.pack(_BEGIN, 0))

    def end_stretch(self) -> None:
        self._send(_ORDER.pack(_END, 0))

    def _send(self, order: bytes) -> None:
        try:
            self._socket.sendall(order)
        except OSError as error:
            raise GuestGoneError from error
        self._unanswered += 1

    def wait(self, timeout: float = REPLY_TIMEOUT_S) -> bool:
        """Return whether every order has been carried out within `timeout` seconds.

        None is while QEMU is suspended. Raises UnavailableError if the library has refused one.
        """
        while self._unanswered:
            if not select.select([self._socket], [], [], timeout)[0]:
                return False
            answer = b""
            with suppress(OSError):
                answer = self._socket.recv(_WORD.size)
            if not answer:
                raise GuestGoneError
            if not any(answer):
                raise UnavailableError(
                    "Its library cannot work in this QEMU, as when that uses the signal SIGPROF."
                )
            self._unanswered -= 1
        return True

    def close(self) -> None:
        self._socket.close()


def _not_loaded() -> UnavailableError:
    return UnavailableError(
        "QEMU has not loaded its library.",
        "It has to be a dynamically linked qemu-system-* that inherits guestprof's environment.",
    )
