"""`dump --guest WHERE --process PID`."""

from guestprof.cli import terminal
from guestprof.ops import dump_process as ops
from guestprof.ops.shells import ShellOptions
from guestprof.output.dump_process import process_dump_json, process_dump_text


def dump_process(pid: int, shell: ShellOptions, *, as_json: bool) -> None:
    """Print where each thread of a guest's process waits."""
    dump = ops.dump_process(ops.DumpProcessOptions(pid=pid, shell=shell), terminal.tell)
    terminal.result(process_dump_json(dump) if as_json else process_dump_text(dump))
    for warning in dump.warnings:
        terminal.tell(warning)
