"""A job that is a process of this machine: a local command, or ssh."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from guestprof.shell.shell import Job

_CHUNK = 1 << 16
_ERRORS_KEPT = 1 << 16
_GRACE_S = 5
# What a command leaves running may hold its pipes open, so its end is looked for as well.
_EXIT_POLL_S = 0.25


class ProcessJob(Job):
    def __init__(
        self,
        place: str,
        arguments: Sequence[str],
        given: bytes,
        is_answered: bool,
        own_group: bool = False,
    ) -> None:
        super().__init__(place)
        self._process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE if given or is_answered else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=own_group,
        )
        self._own_group = own_group
        self._unsent = memoryview(given)
        self._errors = b""
        self._pipes = selectors.DefaultSelector()
        for pipe in (self._process.stdout, self._process.stderr):
            assert pipe
            self._pipes.register(pipe, selectors.EVENT_READ)
        if given and self._process.stdin:
            os.set_blocking(self._process.stdin.fileno(), False)
            self._pipes.register(self._process.stdin, selectors.EVENT_WRITE)

    def read(self, timeout: float) -> bytes | None:
        deadline = time.monotonic() + timeout
        while self._pipes.get_map():
            has_exited = self._process.poll() is not None
            wait = 0 if has_exited else min(deadline - time.monotonic(), _EXIT_POLL_S)
            ready = self._pipes.select(max(0, wait))
            if has_exited and not ready:
                break
            for key, _ in ready:
                if data := self._serve(key):
                    return data
            if time.monotonic() > deadline:
                return None
        try:
            self.status = self._process.wait(max(deadline - time.monotonic(), _EXIT_POLL_S))
        except subprocess.TimeoutExpired:
            return None
        self.errors = self._errors.decode(errors="replace")
        return b""

    def answer(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")

    def _serve(self, key: selectors.SelectorKey) -> bytes:
        if key.fileobj is self._process.stdin:
            self._send(key.fd)
            return b""
        data = os.read(key.fd, _CHUNK)
        if not data:
            self._pipes.unregister(key.fd)
        if key.fileobj is self._process.stdout:
            return data
        self._errors = (self._errors + data)[-_ERRORS_KEPT:]
        return b""

    def _send(self, descriptor: int) -> None:
        try:
            self._unsent = self._unsent[os.write(descriptor, self._unsent[:_CHUNK]) :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent and self._process.stdin:
            self._pipes.unregister(descriptor)
            self._process.stdin.close()

    def close(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._process.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    (os.killpg if self._own_group else os.kill)(self._process.pid, number)
                    self._process.wait(_GRACE_S)
        self._pipes.close()
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()
