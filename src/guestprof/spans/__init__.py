"""Wall-clock spans for Python programs.

    from guestprof.spans import Recorder, instrument, span

    @instrument
    def serve():
        with span("copy out"):
            ...

    with Recorder("spans.folded"):
        serve()

Programs keep their spans in production, so the package imports next to nothing until a recorder
starts. That is why its modules define TYPE_CHECKING themselves and do not import `typing`.
"""

from guestprof.spans.marks import instrument, span
from guestprof.spans.recorder import Recorder

__all__ = ["Recorder", "instrument", "span"]
