"""`dump --guest WHERE --process PID`."""

from collections.abc import Iterator

from guestprof.cli import terminal
from guestprof.cli.stats_text import print_json, print_lines
from guestprof.counters.linux import LinuxProvider
from guestprof.counters.opening import guest_provider
from guestprof.errors import GuestprofError
from guestprof.guest_os.linux.processes import Thread, threads_of
from guestprof.ops.shells import ShellOptions
from guestprof.output.text import printable
from guestprof.shell.opening import open_shell

_WHY_NO_STACK = {
    "running": "It is not waiting, so it has no stack to show. `guestprof top` shows what it runs.",
    "zombie": "It has ended, and has not been waited for.",
    "dead": "It has ended.",
}
_HIDDEN = "Linux shows kernel stacks only to root, and only if built with CONFIG_STACKTRACE."


def dump_process(pid: int, shell: ShellOptions, *, as_json: bool) -> None:
    with open_shell(shell.where, shell.ssh) as opened:
        provider = guest_provider(opened)
        if not isinstance(provider, LinuxProvider):
            raise GuestprofError(
                "--process reads Linux's /proc, and this guest is Motor OS.",
                f"Run `mdbg print-stacks {pid}` there, and give its text to `guestprof symbolize`.",
            )
        threads = threads_of(provider.proc, pid, with_stacks=True)
    is_hidden = any(not each.frames and each.state not in _WHY_NO_STACK for each in threads)
    if as_json:
        print_json(
            {"pid": pid, "threads": list(map(_json, threads)), "warnings": [_HIDDEN] * is_hidden}
        )
    else:
        print_lines([printable(line) for each in threads for line in ("", *_lines(each))][1:])
    if is_hidden:
        terminal.warn(_HIDDEN)


def _json(thread: Thread) -> dict[str, object]:
    frames = [each._asdict() for each in thread.frames] if thread.frames else None
    return {**thread._asdict(), "frames": frames}


def _lines(thread: Thread) -> Iterator[str]:
    heading = f"Thread {thread.tid} ({thread.name}): {thread.state}"
    if thread.syscall is not None:
        heading += f", in system call {thread.syscall}({', '.join(thread.arguments)})"
    yield heading
    for function, offset, module in thread.frames or ():
        yield f"  {function}" + f"+{offset}" * bool(offset) + f" [{module}]" * bool(module)
    if not thread.frames:
        waits = f"It waits in {thread.waits_in}." if thread.waits_in else "Its stack is not shown."
        yield f"  {_WHY_NO_STACK.get(thread.state, waits)}"
