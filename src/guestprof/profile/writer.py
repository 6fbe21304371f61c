"""Writing a recording to a file as it grows."""

import os
from pathlib import Path

from guestprof.files import cannot_write, write_all
from guestprof.profile.destination import Claim, is_device, take_name
from guestprof.profile.encoder import RecordingEncoder
from guestprof.profile.model import Unit


class RecordingWriter(RecordingEncoder):
    """The sink that appends to a file. Making one raises if another recorder has that file.

    The file gets its name only once its first samples are in it. So neither a failed start nor a
    full disk replaces a recording that was there.
    """

    wants_locks = True

    def __init__(self, path: Path, unit: Unit = "samples") -> None:
        super().__init__(unit)
        self.path = path
        self._claim = None if is_device(path) else Claim(path)
        self._has_name = False
        self._device: int | None = None

    def _append(self, data: bytes) -> None:
        try:
            if self._claim:
                write_all(self._claim.descriptor, data)
                if not self._has_name:
                    take_name(self._claim.pending, self.path)
                    self._has_name = True
            else:
                if self._device is None:
                    self._device = os.open(self.path, os.O_WRONLY)
                write_all(self._device, data)
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def close(self) -> None:
        if self._claim:
            self._claim.close()
        if self._device is not None:
            os.close(self._device)
            self._device = None
