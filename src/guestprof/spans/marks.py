"""The two ways to mark a span: the block `span` and the decorator `instrument`."""

from __future__ import annotations

import sys
from functools import wraps
from types import FunctionType

from guestprof.spans import lanes
from guestprof.spans.lanes import Entry, Site, Timesheet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from types import FrameType
    from typing import Any, TypeVar, overload

    Function = TypeVar("Function", bound=Callable[..., Any])
    AnyFunction = Callable[..., Any]

# The flags of a code object, as in `inspect`, which is slow to import.
_GENERATOR, _COROUTINE, _AWAITABLE_GENERATOR, _ASYNC_GENERATOR = 0x20, 0x80, 0x100, 0x200


class span:
    """A block that is timed while a recorder runs: `with span("copy out"): ...`."""

    __slots__ = ("_name", "_uses")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError("span() takes a name. To time a function, use @instrument.")
        self._name = name
        # One object may be entered many times over, by several threads.
        self._uses: list[tuple[FrameType, Timesheet, Entry]] = []

    def __enter__(self) -> None:
        if (sheet := lanes.active) is not None:
            frame = sys._getframe(1)
            site = self._name, frame.f_code.co_filename, frame.f_lineno or 0
            entry = Entry(site, frame if _yields_to_a_consumer(frame) else None)
            self._uses.append((frame, sheet, entry))
            sheet.enter([entry])

    def __exit__(self, *exception: object) -> None:
        if uses := self._uses[::-1]:
            frame = sys._getframe(1)
            # An ExitStack leaves from another frame than it entered by.
            use = next((each for each in uses if each[0] is frame), uses[0])
            self._uses.remove(use)
            _, sheet, entry = use
            sheet.leave(entry)


def _yields_to_a_consumer(frame: FrameType) -> bool:
    """Return whether the frame is a generator's that may yield to code outside its spans.

    A context manager's generator yields too, but to the very code that it means to enclose.
    """
    if not frame.f_code.co_flags & (_GENERATOR | _ASYNC_GENERATOR):
        return False
    caller = frame.f_back
    while caller and caller.f_code.co_filename == __file__:
        caller = caller.f_back
    return caller is not None and caller.f_code.co_name not in ("__enter__", "__aenter__")


if TYPE_CHECKING:

    @overload
    def instrument(function: Function, /, *, name: str | None = None) -> Function: ...
    @overload
    def instrument(
        function: str | None = None, /, *, name: str | None = None
    ) -> Callable[[Function], Function]: ...


def instrument(function: Any = None, /, *, name: str | None = None) -> Any:
    """Time each call while a recorder runs: `@instrument`, or `@instrument("another name")`.

    A coroutine is timed from start to end, waits included. A generator is timed only while it runs.
    """
    if function is None or isinstance(function, str):
        return lambda decorated: instrument(decorated, name=function or name)
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(instrument(function.__func__, name=name))
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"@instrument takes a function, not {function!r}. Put it next to the `def`."
        )
    flags, site = _describe(function, name)
    if flags & _COROUTINE:
        wrapper = _wrap_coroutine(function, site)
    elif flags & _ASYNC_GENERATOR:
        wrapper = _wrap_async_generator(function, site)
    elif flags & _GENERATOR:
        wrapper = _wrap_generator(function, site)
        # A generator that `types.coroutine` has made awaitable must stay so.
        code = wrapper.__code__
        wrapper.__code__ = code.replace(co_flags=code.co_flags | flags & _AWAITABLE_GENERATOR)
    else:
        wrapper = _wrap_function(function, site)
    return wraps(function)(wrapper)


def _describe(function: Any, name: str | None) -> tuple[int, Site]:
    """Return the code flags that tell a callable's kind, and the site of its span.

    The flags are those of the function that will be called. The site is that of the function
    beneath any other decorators.
    """
    inner = getattr(function, "func", function)  # A `partial` has its function there.
    if not hasattr(inner, "__qualname__"):
        inner = type(inner).__call__
    flags = getattr(getattr(inner, "__code__", None), "co_flags", 0)
    name = name or inner.__qualname__
    while isinstance(wrapped := getattr(inner, "__wrapped__", None), FunctionType):
        inner = wrapped
    code = getattr(inner, "__code__", None)
    return flags, (name, code.co_filename, code.co_firstlineno) if code else (name, "", 0)


def _wrap_function(function: AnyFunction, site: Site) -> AnyFunction:
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if (sheet := lanes.active) is None:
            return function(*arguments, **keywords)
        entry = Entry(site)
        try:
            sheet.enter([entry])
            return function(*arguments, **keywords)
        finally:
            sheet.leave(entry)

    return wrapper


def _wrap_coroutine(function: AnyFunction, site: Site) -> AnyFunction:
    async def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if (sheet := lanes.active) is None:
            return await function(*arguments, **keywords)
        entry = Entry(site)
        try:
            sheet.enter([entry])
            return await function(*arguments, **keywords)
        finally:
            sheet.leave(entry)

    return wrapper


class _Resumptions:
    """A context manager that times each resumption of one generator.

    The spans that are open inside the generator move with it, to whoever resumes it next.
    """

    def __init__(self, sheet: Timesheet | None, site: Site) -> None:
        self._sheet, self._own = sheet, Entry(site)
        self._entries = [self._own]

    def __enter__(self) -> None:
        if self._sheet:
            self._sheet.enter(self._entries)

    def __exit__(self, *_: object) -> None:
        if self._sheet:
            self._entries = self._sheet.leave(self._own, with_inner=True) or [self._own]


def _wrap_generator(function: AnyFunction, site: Site) -> AnyFunction:
    """Return a generator function that delegates to `function`, and times it while it runs."""

    def wrapper(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        if (sheet := lanes.active) is None:
            return (yield from function(*arguments, **keywords))
        inner, timing = function(*arguments, **keywords), _Resumptions(sheet, site)
        resume, value = inner.send, None
        while True:
            try:
                with timing:
                    value = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = inner.send, (yield value)
            except GeneratorExit:
                with timing:
                    return inner.close()
            except BaseException as thrown:
                resume, value = inner.throw, thrown

    return wrapper


def _wrap_async_generator(function: AnyFunction, site: Site) -> AnyFunction:
    """Return an asynchronous generator function that does what `_wrap_generator`'s does."""

    async def wrapper(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*arguments, **keywords)
        timing = None if lanes.active is None else _Resumptions(lanes.active, site)
        # The event loop closes the wrapper, and must not close this one at the same time.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda _: None)
        try:
            step = inner.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        while True:
            try:
                if timing is None:
                    value = await step
                else:
                    with timing:
                        value = await step
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield value))
            except GeneratorExit:
                with timing or _Resumptions(None, site):
                    await inner.aclose()
                raise
            except BaseException as thrown:
                step = inner.athrow(thrown)

    return wrapper
