"""A client of gdb's remote protocol, as QEMU's stub speaks it.

Any byte sent while the guest runs stops it, so requests are made only inside `held`. We do not
acknowledge replies, since QEMU takes the start of our next packet for that.
Source (7.2, 10.0, 11.1): gdb_read_byte in gdbstub/gdbstub.c.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.host.watchdog import CleanupPlan, Veto, cleanup_plan
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S, Link

_PACKET = re.compile(rb"\$([^$#]*)#[0-9a-fA-F]{2}")
_STOP_REPLY = re.compile(rb"[ST][0-9a-f]{2}(thread.*)?", re.DOTALL)
_EXIT_REPLY = re.compile(rb"[WX][0-9a-f]{2}(;.*)?")
# A reply has two digits for each byte, and at most 4,096. In 11.1 it may have more.
# Source (7.2, 10.0): MAX_PACKET_LENGTH in gdbstub/internals.h (7.2: gdbstub/gdbstub.c).
_LARGEST_READ = 2048
# QEMU allows 255, but its own machines have two at most.
_MOST_CLUSTERS = 16


def packet(request: str) -> bytes:
    """Return a request in its frame, with its checksum."""
    body = request.encode()
    return b"$%s#%02x" % (body, sum(body) & 255)


# An open reply would swallow Ctrl-C, so it has to be acknowledged first. With none open, the
# acknowledgement would itself stop the guest, and QEMUs after 7.2 would not say so.
# Source (10.0, 11.1): allow_stop_reply in gdb_read_byte, gdbstub/gdbstub.c.
_ACKNOWLEDGE, _INTERRUPT = b"+", b"\x03"
_CONTINUE = packet("c")
# In this mode, reads take physical addresses. It outlives the connection, and would mislead the
# user's next gdb. Source (7.2, 10.0, 11.1): phy_memory_mode in gdbstub/system.c.
_PHYSICAL_ON, _PHYSICAL_OFF = "Qqemu.PhyMemMode:1", "Qqemu.PhyMemMode:0"

# The watchdog's plan that leaves the guest running, whether it finds it stopped or not, unless
# it has migrated. The last question only marks the end. For `cont`, see guarded_stub.py.
_QUESTIONS = (_PHYSICAL_OFF, f"qRcmd,{b'info status'.hex()}", "qqemu.sstepbits")
RESUME = cleanup_plan(
    send=_ACKNOWLEDGE + _INTERRUPT + packet(f"qRcmd,{b'cont'.hex()}"),
    unless=Veto(
        question=_ACKNOWLEDGE + _INTERRUPT + b"".join(map(packet, _QUESTIONS)),
        end=b"ENABLE=",
        objection=b"migrate)".hex().encode(),
    ),
)
# The same for a socket that has yet to show that it is a stub, and so may never answer.
RESUME_UNASKED = cleanup_plan(send=_ACKNOWLEDGE + _INTERRUPT + packet(f"qRcmd,{b'cont'.hex()}"))
_STAY_PAUSED = cleanup_plan(send=packet(_PHYSICAL_OFF))


def resume_after(requests: Sequence[str]) -> CleanupPlan:
    """Return a plan like RESUME, which first makes these requests."""
    return cleanup_plan(
        send=_ACKNOWLEDGE + _INTERRUPT + b"".join(map(packet, requests)) + _CONTINUE
    )


class Register(NamedTuple):
    """Where the stub has one register."""

    number: int
    # Its place in the reply to `g`, in hex digits.
    start: int
    end: int


class Stub:
    """A connection to the stub, which keeps track of who has stopped the guest.

    Connecting stops the guest, so a new one holds it: call `greet`, and then `finish_connecting`.
    `received` is what has already been read from the link.
    Source (7.2, 10.0, 11.1): gdb_chr_event in gdbstub/system.c.
    """

    def __init__(self, link: Link, received: bytes = b"") -> None:
        self.link = link
        self._buffer = received
        self._is_held = True
        self._must_resume = True
        self._has_every_cluster = False
        # Our last packet was `c`, and QEMU has sent nothing since.
        self._is_resumed_by_us = False
        # Whether someone else has paused the guest. A hold of ours does not count.
        self.is_paused = False
        # Whether QEMU has said that the guest stopped, since we last released it.
        self.saw_stop = False

    def greet(self, timeout: float) -> bool:
        """Make a first request, and return whether the other end answers like a stub."""
        self.link.send(packet("qSupported"))
        while b"PacketSize" not in self._buffer:
            if self._buffer.lstrip(b"+")[:1] not in (b"", b"$"):
                return False
            self._buffer += self.link.receive(timeout)
        self._reply(timeout)
        return True

    def finish_connecting(self, was_running: bool) -> None:
        """End the hold that connecting began, and resume the guest if it ran before."""
        self._must_resume = was_running
        self._release()

    @contextmanager
    def held(self, requests: Sequence[str] = ()) -> Iterator[list[bytes]]:
        """Stop the guest for the block, and afterwards leave it as it was.

        `requests` go out in the same write as the stop, and the value is their replies.
        """
        if self._is_held:
            yield self.ask(*requests)
            return
        self.drain()
        self._is_held, self.saw_stop = True, False
        self.link.watchdog.arm(_STAY_PAUSED if self.is_paused else RESUME)
        # The first request also tells us whether we stopped the guest: if so, a stop reply
        # comes ahead of its answer.
        was_running = self._is_resumed_by_us
        interrupt = _INTERRUPT if was_running else _ACKNOWLEDGE + _INTERRUPT
        _, *replies = self.ask("qC", *requests, prefix=interrupt)
        self._must_resume = was_running or self.saw_stop
        self.link.watchdog.arm(RESUME if self._must_resume else _STAY_PAUSED)
        try:
            yield replies
        finally:
            self._release()

    @property
    def holds_running_guest(self) -> bool:
        """Whether the guest is stopped only because we hold it."""
        return self._is_held and self._must_resume

    def _release(self) -> None:
        if self._must_resume:
            # Someone may have resumed it meanwhile, and then a bare `c` would stop it for good.
            self.link.send(_ACKNOWLEDGE + _INTERRUPT + _CONTINUE)
        self.is_paused = not self._must_resume
        self._is_resumed_by_us = self._must_resume
        self._is_held = self.saw_stop = False
        self.link.watchdog.disarm()

    def drain(self) -> None:
        """Notice a stop that was not ours, without waiting."""
        self._buffer += self.link.poll()
        while self._take_reply() is not None:
            pass
        self.is_paused |= self.saw_stop
        self._is_resumed_by_us &= not self.saw_stop
        self.saw_stop = False

    def ask(self, *requests: str, prefix: bytes = b"") -> list[bytes]:
        """Send requests in one write, after `prefix`, and return their replies. Needs a hold."""
        if requests:
            self.link.send(prefix + b"".join(map(packet, requests)))
        replies, is_vcpu_gone = [], False
        for request in requests:
            # For a vCPU that has been taken out, this one request gets no reply at all.
            # Source (7.2, 10.0, 11.1): handle_query_thread_extra in gdbstub/gdbstub.c.
            is_ignored = is_vcpu_gone and request.startswith("qThreadExtraInfo")
            replies.append(b"" if is_ignored else self._reply())
            if request.startswith("Hg"):
                is_vcpu_gone = replies[-1] != b"OK"
        return replies

    def hmp(self, command: str) -> str:
        """Run a command of the human monitor (HMP), and return what it prints."""
        with self.held():
            self.link.send(packet(f"qRcmd,{command.encode().hex()}"))
            text = b""
            while (reply := self._reply()).startswith(b"O") and reply != b"OK":
                text += decode_hex(reply[1:])
        return text.decode(errors="replace")

    def read_physical(self, address: int, size: int) -> bytes:
        """Return physical memory, up to the first piece that is refused. It must be RAM or ROM."""
        starts = range(address, address + size, _LARGEST_READ)
        reads = [f"m{at:x},{min(_LARGEST_READ, address + size - at):x}" for at in starts]
        data = b""
        with self.held((_PHYSICAL_ON, *reads, _PHYSICAL_OFF)) as replies:
            for reply in replies[1:-1]:
                if len(piece := decode_hex(reply)) != min(_LARGEST_READ, size - len(data)):
                    break
                data += piece
        return data

    def _attach_clusters(self) -> None:
        """Attach to every cluster of CPUs. Each is a process, and connecting attaches the first.

        The stub cannot list them, so each number is tried. Attaching does nothing to the guest, and
        the next connection starts afresh. Its reply looks like a stop, and is not one.
        Source (7.2, 10.0, 11.1): handle_v_attach in gdbstub/gdbstub.c.
        """
        saw_stop = self.saw_stop
        # The first comes last, so that it stays the selected one.
        attempts = [packet(f"vAttach;{process:x}") for process in range(_MOST_CLUSTERS, 0, -1)]
        self.link.send(b"".join(attempts) + packet("qC"))
        while not self._reply().startswith(b"QC"):
            pass
        self.saw_stop, self._has_every_cluster = saw_stop, True

    def threads(self) -> list[str]:
        """Return the protocol's thread id of each vCPU in every cluster, in order."""
        found: list[str] = []
        with self.held():
            if not self._has_every_cluster:
                self._attach_clusters()
            (reply,) = self.ask("qfThreadInfo")
            while reply.startswith(b"m"):
                found += reply[1:].decode(errors="replace").split(",")
                (reply,) = self.ask("qsThreadInfo")
        if not found:
            raise self._unlike_qemu("lists no vCPU")
        # Process 0 is any. With none, 7.2 would look in the first cluster alone.
        # Source (7.2, 10.0, 11.1): read_thread_id in gdbstub/gdbstub.c.
        return [each if each.startswith("p") else f"p0.{each}" for each in found]

    def clusters(self) -> dict[str, bytes]:
        """Return each of `threads` with a value that only the vCPUs of its cluster share.

        Source (7.2, 10.0, 11.1): handle_query_curr_tid in gdbstub/gdbstub.c, which answers with the
        first thread of the selected one's process.
        """
        with self.held():
            return {thread: self.ask(f"Hg{thread}", "qC")[1] for thread in self.threads()}

    def describe(self) -> tuple[str, dict[str, Register]]:
        """Return gdb's name for the architecture, and the registers by name.

        They are those of the selected vCPU's cluster, which at the start is the first. Both follow
        from the QEMU program and the CPU model, and not from the CPU's present mode.
        Source (7.2, 10.0, 11.1): handle_query_xfer_features in gdbstub/gdbstub.c.
        """
        with self.held():
            xml = self._document("target.xml")
            xml = re.sub(r'<xi:include href="(.*?)"/>', lambda m: self._document(m[1]), xml)
        registers: dict[str, Register] = {}
        number = position = 0
        for tag in re.findall(r"<reg\s[^>]*>", re.sub(r"<!--.*?-->", "", xml, flags=re.DOTALL)):
            attributes = dict(re.findall(r'(\w+)="(.*?)"', tag))
            try:
                number = int(attributes.get("regnum", number))
                end = position + int(attributes["bitsize"]) // 4
                registers[attributes["name"]] = Register(number, position, end)
            except (KeyError, ValueError):
                raise self._unlike_qemu("describes a register wrongly") from None
            number, position = number + 1, end
        architecture = re.search(r"<architecture>(.*?)<", xml)
        if not architecture:
            raise self._unlike_qemu("does not describe its CPU")
        return architecture[1], registers

    def _unlike_qemu(self, fault: str) -> GuestprofError:
        return GuestprofError(
            f"The stub at {self.link.address} {fault}.", "Give the socket of QEMU's -gdb flag."
        )

    def _document(self, name: str) -> str:
        """Return one of the XML files that describe the target."""
        text, more = b"", True
        while more:
            (reply,) = self.ask(f"qXfer:features:read:{name}:{len(text):x},7d0")
            text += re.sub(rb"}(.)", lambda m: bytes([m[1][0] ^ 0x20]), reply[1:], flags=re.DOTALL)
            more = reply.startswith(b"m") and len(reply) > 1
        return text.decode(errors="replace")

    def _reply(self, timeout: float = REPLY_TIMEOUT_S) -> bytes:
        while (reply := self._take_reply()) is None:
            self._buffer += self.link.receive(timeout)
        return reply

    def _take_reply(self) -> bytes | None:
        """Remove the first whole reply from the buffer and return it, noting any stop before it."""
        while found := _PACKET.search(self._buffer):
            self._buffer = self._buffer[found.end() :]
            if _EXIT_REPLY.fullmatch(found[1]):
                raise GuestGoneError
            if not _STOP_REPLY.fullmatch(found[1]):
                return found[1]
            self.saw_stop = True
        return None


def decode_hex(reply: bytes) -> bytes:
    """Return the bytes that a reply gives in hex, or none for an error reply."""
    try:
        return bytes.fromhex(reply.decode())
    except ValueError:
        return b""
