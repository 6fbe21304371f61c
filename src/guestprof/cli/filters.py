"""The flags that every reading verb has, which reach it as one `ProfileOptions`."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli.config import is_from_config
from guestprof.cli.options import (
    Positive,
    bundle,
    idle_function_option,
    renaming_options,
    root_function_option,
    split_bias,
    sysroot_option,
)
from guestprof.cli.shell_options import ssh_options

if TYPE_CHECKING:
    from guestprof.ops.profiles import Filters

_MOMENT = re.compile(r"\s*(\d{1,12}\.?\d*|\.\d+)\s*(s|ms|us|ns|m)?\s*")
_SECONDS = {"m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CPUS = re.compile(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*")


class _Percent(Positive):
    """A number that may be written with a percent sign."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).removesuffix("%"), param, ctx)


def _time_range(_: object, __: object, text: str | None) -> tuple[float | None, float | None]:
    """Read the value of --time, as its start and end in seconds. An open end is None."""

    def seconds(part: str) -> float | None:
        if found := _MOMENT.fullmatch(part):
            return float(found[1]) * _SECONDS[found[2] or "s"]
        if part.strip():
            raise click.BadParameter(f"{part!r} is not a time, such as 1.5 or 200ms.")
        return None

    if text is None:
        return None, None
    if text.count(":") != 1:
        raise click.BadParameter("Write it as FROM:TO in seconds, such as 1.5:3, 2: or :500ms.")
    start, end = map(seconds, text.split(":"))
    if end is not None and end <= (start or 0):
        raise click.BadParameter(f"{text} ends before it starts.")
    return start, end


def _cpu_list(_: object, __: object, texts: tuple[str, ...]) -> tuple[int, ...]:
    """Read the values of --cpu, each of which is a list of numbers and ranges."""
    cpus: list[int] = []
    for part in (part for text in texts for part in text.split(",")):
        found = _CPUS.fullmatch(part)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise click.BadParameter(f"{part!r} is not a vCPU's number, or a range such as 0-3.")
        cpus += span
    return tuple(cpus)


def _repeated(flag: str, name: str, metavar: str, help: str, **more: Any) -> Callable[[Any], Any]:
    """Declare a flag that takes a value and may be given several times."""
    return click.option(flag, name, multiple=True, metavar=metavar, help=help, **more)


def _switch(*names: str, help: str) -> Callable[[Any], Any]:
    """Declare a flag that takes no value."""
    return click.option(*names, is_flag=True, help=help)


_BY_PATTERN = (
    _repeated("--focus", "focus", "PATTERN", "Keep only samples with a matching frame."),
    _repeated("--ignore", "ignore", "PATTERN", "Drop samples with a matching frame."),
    _repeated("--hide", "hide", "PATTERN", "Take matching frames out, and keep their samples."),
)
_NO_INLINE = _switch(
    "--no-inline", "drop_inlined", help="Count inlined code for the function it is in."
)
_OPTIONS: tuple[Callable[[Any], Any], ...] = (
    *_BY_PATTERN,
    _switch("--kernel", help="Keep only samples in kernel mode."),
    _switch("--user", help="Keep only samples in user mode."),
    _repeated("--cpu", "cpus", "N", "Keep only these vCPUs, as in 0,2-3.", callback=_cpu_list),
    _repeated("--thread", "threads", "NAME", "Keep only this thread, by name or number."),
    _repeated("--program", "programs", "NAME", "Keep only this program."),
    _repeated("--phase", "phases", "NAME", "Keep only this phase of the recording."),
    click.option(
        "--time",
        "time_range",
        metavar="FROM:TO",
        callback=_time_range,
        help="Keep only these seconds of the recording; either end may be left out.",
    ),
    _switch("--host", help="Show what the host was doing as a last frame. Needs `record --host`."),
    _switch("--waiting", help="Show the time that threads waited. Needs `record --waiting`."),
    _switch("--wall", help="Show waiting and CPU time together."),
    _switch("--sleepers", help="With those two, keep the threads that slept throughout."),
    _switch("--idle", help="Count idle samples, and time outside spans, too."),
    idle_function_option,
    root_function_option,
    _switch("--fold-recursion", help="Show a function that calls itself once."),
    _NO_INLINE,
    click.option(
        "--min-share",
        type=_Percent(0, 100),
        default=0,
        metavar="PERCENT",
        help="Merge functions with a smaller total into [other].",
    ),
    _repeated(
        "--split-by",
        "split_by",
        "cpu|program|thread",
        "Put a frame for each beneath the stacks. [default: merge them]",
        type=click.Choice(["cpu", "program", "thread"]),
    ),
    click.option(
        "--perf-event", metavar="NAME", help="Read this one of the events of `perf script`."
    ),
    renaming_options,
    sysroot_option,
    ssh_options,
)
# The flags whose values go unchanged into the fields of `Filters` that have the same names.
_PLAIN_FILTERS = (
    *("focus", "ignore", "hide", "cpus", "threads", "programs", "phases"),
    *("host", "idle", "idle_functions", "root_functions", "fold_recursion", "drop_inlined"),
    *("waiting", "wall", "sleepers"),
)


def _few_filters(
    focus: tuple[str, ...],
    ignore: tuple[str, ...],
    hide: tuple[str, ...],
    idle_functions: tuple[str, ...],
    drop_inlined: bool,
) -> "Filters":
    from guestprof.ops.profiles import Filters

    return Filters(
        focus=focus,
        ignore=ignore,
        hide=hide,
        idle_functions=idle_functions,
        drop_inlined=drop_inlined,
    )


# For a verb that also records, whose own flags have the names of some others. It gets `filters`.
filter_options = bundle("filters", _few_filters, *_BY_PATTERN, idle_function_option, _NO_INLINE)


def reading_options(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a verb, which gets their values as its argument `reading`.

    Put this decorator below the verb's own flags, so that --help lists those first.
    """

    @functools.wraps(verb)
    def with_reading(*arguments: Any, **flags: Any) -> Any:
        from guestprof.ops.profiles import Filters, ProfileOptions

        kernel, user = flags.pop("kernel"), flags.pop("user")
        start, end = flags.pop("time_range")
        if kernel and user:
            raise click.UsageError("Give --kernel or --user; with neither, both are kept.")
        if is_from_config("waiting"):
            flags["waiting"] = False  # The project's key is there for `record`.
        filters = Filters(
            privilege="kernel" if kernel else "user" if user else None,
            start=start,
            end=end,
            min_share=flags.pop("min_share") / 100,
            split_by=tuple(dict.fromkeys(flags.pop("split_by"))),
            **{name: flags.pop(name) for name in _PLAIN_FILTERS},
        )
        reading = ProfileOptions(
            filters=filters,
            elves=tuple(map(split_bias, flags.pop("elves"))),
            symbols=tuple(map(split_bias, flags.pop("symbols"))),
            sysroot=flags.pop("sysroot"),
            files_are_spare=is_from_config("elves", "symbols", "sysroot"),
            host_is_optional=is_from_config("host"),
            perf_event=flags.pop("perf_event"),
            ssh=flags.pop("ssh"),
        )
        return verb(*arguments, reading=reading, **flags)

    decorated: Callable[..., Any] = with_reading
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
