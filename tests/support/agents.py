"""Other builds of the benchmark agent."""

import subprocess
from functools import cache

from guestprof.bench.building import compile_agent
from support.guests import SOURCES, build_folder

STRICT = ("-Wpedantic", "-Wshadow", "-Werror")
SANITIZED = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Enough of every row to run it, and no more.
BRIEF = ("--runs", 1, "--warmup", 0, "--scale", 0.02)


@cache
def agent(*flags):
    path = build_folder() / f"agent-{abs(hash(flags))}"
    path.write_bytes(compile_agent(["gcc", "-O1", *STRICT, *flags])[0])
    path.chmod(0o755)
    return path


@cache
def faulty(fault):
    """A script that runs the agent with that fault of guests/programs/faults.c."""
    library, script = build_folder() / "faults.so", build_folder() / fault
    if not library.exists():
        command = ["gcc", "-shared", "-fPIC", SOURCES / "programs/faults.c", "-o", library]
        subprocess.run(command, check=True, timeout=60)
    script.write_text(f'#!/bin/sh\nFAULT={fault} LD_PRELOAD={library} exec {agent()} "$@"\n')
    script.chmod(0o755)
    return script
