"""Failures that a user can act on."""


class GuestprofError(Exception):
    """A cause, and what to do about it. Each is one line."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class GuestGoneError(GuestprofError):
    """QEMU has exited, or its guest has shut down for good."""

    def __init__(self, cause: str = "QEMU has exited.", remedy: str = "") -> None:
        super().__init__(cause, remedy)


class UnavailableError(GuestprofError):
    """An engine cannot serve this guest, though another may."""
