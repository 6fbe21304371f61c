"""A client for QEMU's gdb stub that owes nothing to the product. It steps, runs and reads."""

import socket

# Bits of QEMU's `sstep` setting, which says what may happen during a single step.
_STEP, _WITHOUT_INTERRUPTS = 1, 2
# The stub's packets hold 4,096 characters, and a byte takes two.
_LARGEST_READ = 2000


class GdbStub:
    """A connection to the stub of a QEMU with one vCPU, which is stopped between calls."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(60)
        self._socket.connect(str(path))
        self._received = b""
        self._step_flags = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def _ask(self, *requests):
        """Send the requests at once, and return their replies.

        No reply is acknowledged. QEMU takes the next request for that, whereas a byte that
        arrived while the guest was running would stop it.
        """
        packets = (f"${each}#{sum(each.encode()) % 256:02x}" for each in requests)
        self._socket.sendall("".join(packets).encode())
        return [self._reply() for _ in requests]

    def _reply(self):
        while not 0 <= (end := self._received.find(b"#")) <= len(self._received) - 3:
            more = self._socket.recv(1 << 16)
            assert more, "QEMU closed its gdb socket"
            self._received += more
        packet, self._received = self._received[:end], self._received[end + 3 :]
        return packet.partition(b"$")[2].decode()

    def _set(self, *requests):
        assert set(self._ask(*requests)) == {"OK"}, requests

    def _resume(self, request):
        (reply,) = self._ask(request)
        assert reply.startswith("T05"), f"the guest stopped with {reply}"

    def registers(self):
        """Return the general registers as the stub lays them out."""
        return bytes.fromhex(self._ask("g")[0])

    def read(self, start, end):
        """Return the bytes between two virtual addresses."""
        starts = range(start, end, _LARGEST_READ)
        replies = self._ask(*(f"m{at:x},{min(_LARGEST_READ, end - at):x}" for at in starts))
        assert not any(len(each) % 2 for each in replies), f"cannot read {start:#x} to {end:#x}"
        return bytes.fromhex("".join(replies))

    def step(self, allow_interrupt=False):
        """Run one instruction, or if it is allowed and one is pending, take an interrupt."""
        flags = _STEP if allow_interrupt else _STEP | _WITHOUT_INTERRUPTS
        if flags != self._step_flags:
            self._set(f"Qqemu.sstep={flags:x}")
            self._step_flags = flags
        self._resume("s")

    def run_to(self, addresses):
        """Run until the guest reaches any of the addresses."""
        self._set(*(f"Z1,{at:x},1" for at in addresses))
        self._resume("c")
        self._set(*(f"z1,{at:x},1" for at in addresses))
