"""A job that is a process of this machine: a local command, or the ssh client."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from guestprof.shell.shell import Job

_CHUNK = 1 << 16
# Only this many bytes are kept, from the end of standard error.
_ERRORS_KEPT = 1 << 16
# How long a process has to exit after each signal.
_GRACE_S = 5
# A command's children may hold its pipes open after it has exited, so its exit is polled for too.
_EXIT_POLL_S = 0.25


class ProcessJob(Job):
    """A child process whose three pipes are served together, so that none of them blocks it.

    `stdin` is written to the process, and its standard input is then closed. With `own_group`, it
    leads a new process group, and closing the job signals the whole group.
    """

    def __init__(
        self,
        place: str,
        arguments: Sequence[str],
        *,
        stdin: bytes = b"",
        keep_stdin: bool = False,
        own_group: bool = False,
    ) -> None:
        super().__init__(place)
        self._process = subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE if stdin or keep_stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=own_group,
        )
        self._own_group = own_group
        self._unsent = memoryview(stdin)
        self._errors = b""
        self._pipes = selectors.DefaultSelector()
        for pipe in (self._process.stdout, self._process.stderr):
            assert pipe
            self._pipes.register(pipe, selectors.EVENT_READ)
        if stdin and self._process.stdin:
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
                if data := self._handle_ready_pipe(key):
                    return data
            if time.monotonic() > deadline:
                return None
        try:
            self.status = self._process.wait(max(deadline - time.monotonic(), _EXIT_POLL_S))
        except subprocess.TimeoutExpired:
            return None
        self.errors = self._errors.decode(errors="replace")
        return b""

    def send_newline(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")

    def _handle_ready_pipe(self, key: selectors.SelectorKey) -> bytes:
        """Read or write one pipe that is ready, and return any standard output that was read."""
        if key.fileobj is self._process.stdin:
            self._feed_stdin(key.fd)
            return b""
        data = os.read(key.fd, _CHUNK)
        if not data:
            self._pipes.unregister(key.fd)
        if key.fileobj is self._process.stdout:
            return data
        self._errors = (self._errors + data)[-_ERRORS_KEPT:]
        return b""

    def _feed_stdin(self, descriptor: int) -> None:
        """Write the next chunk of standard input, and close the pipe after the last."""
        try:
            self._unsent = self._unsent[os.write(descriptor, self._unsent[:_CHUNK]) :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent and self._process.stdin:
            self._pipes.unregister(descriptor)
            self._process.stdin.close()

    def close(self) -> None:
        send_signal = os.killpg if self._own_group else os.kill
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._process.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    send_signal(self._process.pid, number)
                    self._process.wait(_GRACE_S)
        self._pipes.close()
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe:
                pipe.close()
