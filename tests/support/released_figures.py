"""Compares what is printed for a release's saved files with what that release printed.

JSON must have the same values, and may have more keys. Text may be laid out and worded anew, but
must show the same figures. Warnings and notes, in either, may be reworded but not dropped.
"""

import math
import os
import re
from collections import Counter

_RECORDINGS = (
    *("direct", "stop", "monitor", "no-stacks", "idle", "before-1", "two-vcpus", "aarch64"),
    *("user-mode", "trace"),
)
# Each has a stored warning that asks for the kernel's file, which is cases.elf.
UNNAMED = ("no-file", "stripped", "wrong-file", "wrong-debug-file")
_BENCHMARKS = ("suite-1", "fs", "cross", "flow", "net", "probe", "time", "two-sides", "wake")

_AS_TEXT_AND_JSON = [
    *(f"report {name}.data" for name in (*_RECORDINGS, *UNNAMED)),
    *(f"report {name}.data --elf cases.elf" for name in UNNAMED),
    "report no-file.data --elf other.elf",
    "report direct.data --elf other.elf",
    *(f"report direct.data --{view}" for view in ("tree", "inverted", "lines", "addresses")),
    "report direct.data --modules",
    "report direct.data --callers serve_timer",
    "report no-file.data --addresses",
    "report no-file.data --modules",
    "report no-file.data --lines --elf cases.elf",
    "report user-mode.data --programs",
    "report user-mode.data --modules --user",
    "report idle.data --idle",
    "report two-vcpus.data --cpu 1",
    "report two-vcpus.data --tree --split-by cpu",
    "report trace.data --threads",
    "report trace.data --tree",
    "report trace.data --callers read_block",
    "report before-1.data --focus handle_page_fault --hide allocate_frame --no-inline",
    "report before-1.data --time 0.1:0.3 --ignore sys_write --min-share 5 --sort total",
    "report direct.data --idle-function serve_timer",
    "diff before-1.data after-1.data",
    "diff before-1.data after-1.data --shares -n 4",
    "diff --before before-1.data --before before-2.data --after after-1.data --after after-2.data",
    "diff direct.data stop.data",
    "diff stop.data monitor.data -n 4",
    "diff direct.data no-file.data --elf cases.elf -n 4",
    "diff trace.data trace.data",
    *(f"bench read {name}.bench" for name in _BENCHMARKS),
    "bench compare suite-1.bench suite-2.bench",
    "bench compare wake.bench wake.bench",
]
# The command lines whose output is saved. They run in the folder of the release's files.
COMMANDS = [
    *(line + form for line in _AS_TEXT_AND_JSON for form in ("", " --json")),
    *(f"export {name}.data --format folded" for name in (*_RECORDINGS, "no-file")),
    "export no-file.data --format folded --elf cases.elf",
    "export two-vcpus.data --format speedscope",
    "export trace.data --format speedscope",
    "diff before-1.data after-1.data --markdown",
    "bench compare suite-1.bench suite-2.bench --markdown",
]

# A number that is no part of a name such as level11 or x86_64.
_FIGURE = re.compile(r"(?<![\w.])[-+]?(?:0x[0-9a-f]+|\d+(?:,\d{3})*(?:\.\d+)?)")
_FLAG = re.compile(r"--[a-z-]+")
_NOTICE_KEYS = ("warnings", "notes")


def made_relative(output):
    """Takes the current folder out of the paths in an output, since each checkout has another."""
    return output.replace(os.getcwd() + "/", "")


def figures_in(text):
    return Counter(each.replace(",", "").lstrip("+") for each in _FIGURE.findall(text))


def text_differences(old, new):
    """Lists the figures of the old text that the new one shows less often."""
    return [f"the figure {each} is gone" for each in figures_in(old) - figures_in(new)]


def notice_differences(old, new):
    """Lists the old warnings or notes for which no new one, a different one each, says the same."""
    unused, lost = list(new), []
    for sentence in old:
        best = max(unused, key=lambda each: _likeness(sentence, each), default=None)
        if best is not None and _likeness(sentence, best) >= 0.5:
            unused.remove(best)
        else:
            lost.append(f"this is not said: {sentence}")
    return lost


def _likeness(old, new):
    """Returns the share of the old words that are kept, or 0 if a figure or a flag is lost."""
    if text_differences(old, new) or not set(_FLAG.findall(old)) <= set(_FLAG.findall(new)):
        return 0
    old_words, new_words = (set(re.findall(r"\w+", text.lower())) for text in (old, new))
    return len(old_words & new_words) / len(old_words)


def json_differences(old, new, path=""):
    """Lists the places at which a JSON value is not the old one, apart from added keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        found = [f"{path}.{key} is gone" for key in old if key not in new]
        for key in filter(new.__contains__, old):
            found += json_differences(old[key], new[key], f"{path}.{key}")
        return found
    if isinstance(old, list) and isinstance(new, list):
        if path.endswith(_NOTICE_KEYS) and all(isinstance(each, str) for each in new):
            return [f"{path}: {each}" for each in notice_differences(old, new)]
        if len(old) != len(new):
            return [f"{path} has {len(new)} elements in place of {len(old)}"]
        pairs = enumerate(zip(old, new, strict=True))
        return [each for n, pair in pairs for each in json_differences(*pair, f"{path}[{n}]")]
    if type(old) is float and type(new) in (int, float):
        # Sums in another order, and another CPU's mathematical functions, differ in the last bits.
        is_same = math.isclose(old, new, rel_tol=1e-9, abs_tol=1e-12)
    else:
        is_same = type(old) is type(new) and old == new
    return [] if is_same else [f"{path} is {new!r} in place of {old!r}"]
