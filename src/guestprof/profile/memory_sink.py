"""A recording that is read once and never goes to a file."""

import os
from pathlib import Path

from guestprof.profile import format
from guestprof.profile.model import Profile
from guestprof.profile.reader import read_recording
from guestprof.profile.writer import RecordingWriter


class UnsavedRecording(RecordingWriter):
    is_exact = True

    def __init__(self) -> None:
        super().__init__(Path(os.devnull))
        self._chunks = [format.HEADER]

    def _append(self, data: bytes) -> None:
        self._chunks.append(data)

    def profile(self) -> Profile:
        return read_recording(b"".join(self._chunks), "The recording")
