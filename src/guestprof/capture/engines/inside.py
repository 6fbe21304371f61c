"""Engine `inside`: a library in QEMU's process takes each sample on the vCPU's own thread."""

from guestprof.capture.engines.with_library import LibraryEngine


class InsideEngine(LibraryEngine):
    """Has the library take its samples by time."""

    summary = "its library copies each stack inside QEMU, on the vCPU's own thread"


ENGINE = InsideEngine
