"""The checks of one of the guest's files."""

from contextlib import ExitStack

from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.locate.given import GivenFile
from guestprof.ops.doctor.findings import Findings


def check_file(findings: Findings, given: GivenPath, resources: ExitStack) -> GivenFile | None:
    """Check a file's symbols, lines and unwind tables, and return it if it could be opened.

    The file is closed with `resources`.
    """
    try:
        image = Image(given.path)
    except GuestprofError as error:
        findings.add("fail", "symbols", str(error))
        return None
    resources.callback(image.close)
    name = given.path.name
    findings.add("ok", "symbols", f"{name} has {len(image.symbols):,} code symbols.")
    if not image.has_lines:
        findings.add("note", "lines", f"{name} has no lines or inlined frames. Build it with -g.")
    if tables := image.unwind_sections():
        findings.add("ok", "unwind-tables", f"{name} has unwind tables: {', '.join(tables)}.")
    else:
        text = f"{name} has no unwind tables, so its instructions are read instead."
        findings.add("note", "unwind-tables", text)
    return GivenFile(image, given.bias)
