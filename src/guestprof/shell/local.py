"""A shell on this machine, behind the same interface as a guest's."""

from guestprof.errors import GuestprofError
from guestprof.shell.process_job import ProcessJob
from guestprof.shell.shell import COPY_TIMEOUT_S, Job, Shell


class LocalShell(Shell):
    """Runs each command with /bin/sh, in a process group of its own."""

    name = "host"

    def start(self, command: str, *, keep_stdin: bool = False) -> Job:
        return ProcessJob(
            self.name, ["/bin/sh", "-c", command], keep_stdin=keep_stdin, own_group=True
        )

    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        try:
            with open(path, "xb") as file:
                file.write(content)
        except OSError as error:
            raise GuestprofError(f"Cannot write {path}: {error.strerror}.") from error
