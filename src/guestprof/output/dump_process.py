"""The threads of one Linux process and their kernel stacks, as text and as JSON."""

import json
from collections.abc import Iterator

from guestprof.guest_os.linux.processes import KernelFrame, ProcessDump, Thread
from guestprof.output.text import printable

_WHY_NO_STACK = {
    "running": "It is not waiting, so it has no stack to show. `guestprof top` shows what it runs.",
    "zombie": "It has ended, and has not been waited for.",
    "dead": "It has ended.",
}


def process_dump_text(dump: ProcessDump) -> str:
    """Return a paragraph for each thread."""
    return "\n".join(
        "".join(f"{printable(line)}\n" for line in _thread_lines(each)) for each in dump.threads
    )


def process_dump_json(dump: ProcessDump) -> str:
    content = {
        "pid": dump.pid,
        "threads": [_thread_json(each) for each in dump.threads],
        "warnings": [str(each) for each in dump.warnings],
    }
    return json.dumps(content, indent=2) + "\n"


def _thread_json(thread: Thread) -> dict[str, object]:
    frames = [each._asdict() for each in thread.frames] if thread.frames else None
    return {**thread._asdict(), "frames": frames}


def _thread_lines(thread: Thread) -> Iterator[str]:
    heading = f"Thread {thread.tid} ({thread.name}): {thread.state}"
    if thread.syscall is not None:
        heading += f", in system call {thread.syscall}({', '.join(thread.arguments)})"
    yield heading
    if thread.frames:
        yield from (f"  {_frame_text(each)}" for each in thread.frames)
    elif thread.state in _WHY_NO_STACK:
        yield f"  {_WHY_NO_STACK[thread.state]}"
    elif thread.waits_in:
        yield f"  It waits in {thread.waits_in}."
    else:
        yield "  Its stack is not shown."


def _frame_text(frame: KernelFrame) -> str:
    text = f"{frame.function}+{frame.offset}" if frame.offset else frame.function
    return f"{text} [{frame.module}]" if frame.module else text
