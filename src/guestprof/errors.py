"""Failures that a user can act on."""


class GuestprofError(Exception):
    """A failure with its cause and its remedy, each of which is one line."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class UsageError(GuestprofError, ValueError):
    """An operation's options are incomplete, malformed or contradict one another.

    The command line exits with status 2 and points to the verb's help.
    """


class CommandFailedError(GuestprofError):
    """The command that started the guest failed, and the caller asked for that to be checked.

    The command line exits with `status`, which is the command's own as a shell would report it.
    """

    def __init__(self, cause: str, remedy: str = "", status: int = 1) -> None:
        super().__init__(cause, remedy)
        self.status = status


class StrippedFileError(GuestprofError):
    """A file that should name the guest's code has no symbols."""


class GuestGoneError(GuestprofError):
    """The virtual machine monitor has exited, or its guest has shut down for good."""

    def __init__(self, cause: str = "QEMU has exited.", remedy: str = "") -> None:
        super().__init__(cause, remedy)


class UnavailableError(GuestprofError):
    """An engine cannot serve this guest, though another may."""


class GuestBusyError(UnavailableError):
    """The guest must not be stopped for now, since it is migrating or a debugger has it."""


class GuestMovedError(GuestprofError):
    """Someone resumed the guest while it was being read, so what was read does not fit together."""
