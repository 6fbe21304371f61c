"""guestprof.spans. Most tests move a clock of their own, so that every figure is exact."""

import asyncio
import contextlib
import functools
import inspect
import subprocess
import sys
import threading
import types
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.product import report, run

from guestprof.errors import GuestprofError
from guestprof.spans import Recorder, instrument, lanes, span

FLAMEGRAPH_PL = "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"


@pytest.fixture
def work(monkeypatch):
    now = 0

    def work(nanoseconds):
        nonlocal now
        now += nanoseconds

    monkeypatch.setattr(lanes, "perf_counter_ns", lambda: now)
    return work


def times(with_threads=False):
    """Self time by stack, with bare names."""
    found = Counter()
    for line in Path("spans.folded").read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        thread, *frames = stack.split(";")
        names = [frame.partition(":")[0].rpartition(".")[2] for frame in frames]
        found[";".join([thread.partition("-")[2]] * with_threads + names)] += int(weight)
    return +found


def python(program):
    Path("program.py").write_text(program)
    result = subprocess.run([sys.executable, "program.py"], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.decode()


class Failure(Exception):
    pass


# A call is (name, own time, whether it raises, whether it catches, its calls).
CALLS = st.recursive(
    st.just([]),
    lambda inner: st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(1, 9), st.booleans(), st.booleans(), inner),
        max_size=3,
    ),
)


@given(CALLS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_nesting_with_exceptions_gives_each_stack_its_own_time(work, calls):
    expected = Counter()

    def body(path, own, raises, catches, inner):
        work(own)
        expected[";".join(path)] += own
        with contextlib.suppress(*[Failure] * catches):
            visit(path, inner)
        if raises:
            raise Failure

    def visit(path, calls):
        for name, *rest in calls:
            if name == "a":
                with span(name):
                    body((*path, name), *rest)
            else:
                instrument(name)(body)((*path, name), *rest)

    with contextlib.suppress(Failure), Recorder():
        work(1000)
        visit((), calls)
    assert times() == expected


def test_threads_keep_their_own_stacks_even_in_one_span_object(work):
    shared, turn = span("shared"), threading.Barrier(2, timeout=30)

    @instrument
    def other():
        with shared:
            turn.wait()
            turn.wait()
            work(5)

    with Recorder(), span("main"):
        thread = threading.Thread(target=other, name="second")
        with shared:
            work(1)
            thread.start()
            turn.wait()
            work(20)
        turn.wait()
        thread.join(30)
    found = times(with_threads=True)
    # From Python 3.14, a thread may start inside its creator's span.
    assert [n for stack, n in found.items() if stack.startswith("second;")] == [25]
    assert (found["MainThread;main;shared"], found["MainThread;main"]) == (21, 5)


def test_many_threads_lose_nothing(monkeypatch):
    own = threading.local()
    monkeypatch.setattr(lanes, "perf_counter_ns", lambda: getattr(own, "now", 0))

    @instrument
    def step():
        own.now = getattr(own, "now", 0) + 1

    threads = [threading.Thread(target=lambda: [step() for _ in range(3000)]) for _ in range(6)]
    with Recorder():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
    assert list(times(with_threads=True).values()) == [3000] * 6


@pytest.mark.parametrize("is_instrumented", [True, False])
def test_a_suspended_generator_encloses_nothing(work, is_instrumented):
    def produce():
        with span("inside"):
            for _ in range(2):
                work(3)
                yield

    with Recorder(), span("consumer"):
        for _ in (instrument(produce) if is_instrumented else produce)():
            with span("use"):
                work(100)
    # Nothing tells when a bare generator is resumed.
    bare = {"consumer;inside": 3, "consumer": 3}
    own = {"consumer;produce;inside": 6} if is_instrumented else bare
    assert times() == {**own, "consumer;use": 200}


def test_a_generator_belongs_to_whoever_resumes_it(work):
    @instrument
    def echo():
        try:
            work((yield))
            yield
        except Failure:
            work(20)
            yield
        finally:
            work(300)

    with Recorder():
        generator = echo()
        next(generator)
        for name, act in {
            "send": lambda: generator.send(1),
            "throw": lambda: generator.throw(Failure()),
            "close": generator.close,
        }.items():
            work(9999)
            with span(name):
                act()
    assert times() == {"send;echo": 1, "throw;echo": 20, "close;echo": 300}


def test_a_span_in_a_context_manager_encloses_its_block(work):
    @contextlib.contextmanager
    def locked():
        with span("locked"):
            yield

    with Recorder(), locked(), contextlib.ExitStack() as stack:
        stack.enter_context(span("inner"))
        work(4)
    assert times() == {"locked;inner": 4}


def test_tasks_are_timed_apart_beneath_the_span_that_made_them(work):
    @instrument
    async def waiter(event):
        await event.wait()
        with span("woken"):
            work(7)

    @instrument
    async def worker(event):
        with span("step"):
            work(30)
            await asyncio.sleep(0)
            event.set()

    @instrument
    async def main():
        event = asyncio.Event()
        await asyncio.gather(waiter(event), worker(event))

    with Recorder():
        asyncio.run(main())
    assert times() == {
        "main": 37,
        "main;waiter": 30,
        "main;waiter;woken": 7,
        "main;worker;step": 30,
    }


def test_cancellation_and_asynchronous_generators(work):
    @instrument
    async def forever():
        await asyncio.Event().wait()

    @instrument
    async def rows():
        try:
            while True:
                await asyncio.sleep(0)
                work(2)
                yield
        finally:
            await asyncio.sleep(0)
            work(50)

    async def main():
        task = asyncio.create_task(forever())
        async for _ in rows():
            work(1000)
            task.cancel()
            break
        await asyncio.wait([task])
        for _ in range(5):
            await asyncio.sleep(0)

    with Recorder():
        asyncio.run(main())
        work(9999)
    assert times() == {"forever": 1002, "rows": 52}


@pytest.mark.parametrize("is_recording", [False, True])
def test_a_function_stays_what_it_was(is_recording):
    class Thing:
        @instrument
        def method(self, a, *, b=2):
            """Words."""
            return a + b

        @instrument
        @classmethod
        def maker(cls):
            return cls

        def __call__(self):
            yield 1
            return 2

    @instrument
    @types.coroutine
    def old():
        yield
        return 5

    @instrument(name="new")
    async def new():
        return await old()

    with Recorder() if is_recording else contextlib.nullcontext():
        assert (Thing().method(1), Thing.maker(), asyncio.run(new())) == (3, Thing, 5)
        assert instrument(functools.partial(max, 4))(3) == 4
        generator = instrument(Thing())()
        assert next(generator) == 1
        with pytest.raises(StopIteration, match="2"):
            next(generator)
    assert (Thing.method.__doc__, str(inspect.signature(Thing().method))) == (
        "Words.",
        "(a, *, b=2)",
    )
    assert inspect.iscoroutinefunction(new) and inspect.isgeneratorfunction(old)


def test_a_span_that_outlives_its_recorder_counts_until_then(work):
    late = span("late")
    with Recorder():
        late.__enter__()
        work(3)
    assert times() == {"late": 3}
    with Recorder(), span("next"):
        work(4)
        late.__exit__()
        work(4)
    assert times() == {"next": 8}


def test_misuse_is_refused_at_once():
    with pytest.raises(GuestprofError, match="Cannot write"), Recorder("missing/spans.folded"):
        pytest.fail("the run would have been lost")
    with Recorder(), pytest.raises(GuestprofError, match="already running"), Recorder("other"):
        pass
    for misuse in (lambda: span(len), lambda: instrument(dict), lambda: instrument(property())):
        with pytest.raises(TypeError, match="@instrument"):
            misuse()


def test_a_real_run_is_read_by_our_commands_and_by_flamegraph_pl():
    printed = python(
        """
import os, sys, time
from guestprof.spans import Recorder, instrument, span

@instrument
def serve():
    with span("copy; out\\n7"):
        time.sleep(0.02)
    exec("with span('port:80'): time.sleep(0.001)")

print(*{"numpy", "click", "inspect", "asyncio"} & set(sys.modules))
with Recorder():
    if not os.fork():
        with Recorder("child.folded"), span("child"):
            pass
        sys.exit()
    os.wait()
    os.chdir("/")
    start = time.perf_counter_ns()
    serve()
    print(time.perf_counter_ns() - start)
"""
    )
    result = report("spans.folded")
    total = {row["name"]: row["total"] for row in result["functions"]}
    assert (result["unit"], set(total)) == ("nanoseconds", {"serve", "copy, out\\n7", "port:80"})
    assert 20e6 <= total["copy, out\\n7"] < total["serve"] <= int(printed)
    assert "child" in Path("child.folded").read_text()
    assert ";serve:program.py:5;" in Path("spans.folded").read_text()
    assert "serve" in run("flame", "spans.folded").stdout
    theirs = subprocess.run(
        ["perl", FLAMEGRAPH_PL, "spans.folded"], capture_output=True, text=True, timeout=60
    )
    assert not theirs.stderr and f"all ({total['serve']:,} samples" in theirs.stdout
