"""Wall-clock spans for Python programs.

    from guestprof.spans import Recorder, instrument, span

    @instrument
    def serve():
        with span("copy out"):
            ...

    with Recorder("spans.folded"):
        serve()

Programs leave this in, so the package imports next to nothing until a recorder starts.
"""

from guestprof.spans.marks import instrument, span
from guestprof.spans.recorder import Recorder

__all__ = ["Recorder", "instrument", "span"]
