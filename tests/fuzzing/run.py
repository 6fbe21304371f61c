"""Fuzz each parser with atheris: `./dev fuzz [NAME] [-s SECONDS]`.

The first input for each place that fails is saved in tests/data/finds, where the tests replay it.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["guestprof"]):
    from fuzzing.targets import DATA, TARGETS


def fuzz(name, seconds, corpus):
    target, finds, places = TARGETS[name], DATA / "finds" / name, set()
    for number, seed in enumerate(target.seeds()):
        Path(corpus, str(number)).write_bytes(seed)

    def try_one(data):
        try:
            target.run(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [each for each in frames if "guestprof" in each.filename or each is frames[1]][
                -1
            ]
            if (place := f"{type(error).__name__} at {last.filename}:{last.lineno}") not in places:
                places.add(place)
                finds.mkdir(parents=True, exist_ok=True)
                (finds / hashlib.sha256(data).hexdigest()[:8]).write_bytes(data)
                print(f"FOUND {place}: {str(error)[:80]}", flush=True)

    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-verbosity=0"]
    atheris.Setup([name, corpus, *limits, "-print_final_stats=1"], try_one)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=TARGETS)
    parser.add_argument("-s", "--seconds", type=int, default=180)
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.corpus:
        fuzz(arguments.name, arguments.seconds, arguments.corpus)
    # atheris ends the process when it is done.
    for name in [arguments.name] if arguments.name else TARGETS:
        with tempfile.TemporaryDirectory() as corpus:
            command = [sys.executable, __file__, name, f"-s{arguments.seconds}", "--corpus", corpus]
            subprocess.run(command, check=True, timeout=arguments.seconds + 300)


if __name__ == "__main__":
    main()
