"""A recording that is read once and never goes to a file."""

from guestprof.profile.encoder import RecordingEncoder
from guestprof.profile.model import Profile
from guestprof.profile.reader import read_recording


class MemoryRecording(RecordingEncoder):
    """The sink that keeps a recording in memory."""

    wants_exact_addresses = True

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[bytes] = []

    def _append(self, data: bytes) -> None:
        self._parts.append(data)

    def profile(self) -> Profile:
        """Return all that has been flushed."""
        return read_recording(b"".join(self._parts), "The recording")
