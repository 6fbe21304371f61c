"""The manual's commands and links."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support.flag_reference import PAGE, flag_reference, verbs
from support.product import run

from guestprof.cli.main import guestprof

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(text):
    """The arguments of each use of guestprof, with {1,2,3} spelled out."""
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^\s*|\| |=\d )guestprof (?!completion.*~)((?:->|[^>])*)", line):
            spelled = re.sub(r"(\S+)\{1,2,3\}(\S+)", r"\g<1>1\2 \g<1>2\2 \g<1>3\2", found[1])
            yield shlex.split(spelled, comments=True)


def commands_of(name):
    return list(commands("\n".join(blocks(ROOT / "docs" / name, "sh"))))


def test_the_guide_and_the_pages_that_follow_from_it(cli):
    *_, diff = (run(*each).stdout for each in commands_of("guide.md"))
    assert re.search(r"gone .* less +find_region_linear", diff) and Path("diff.html").exists()
    (runs,) = Path("guestprof-ab").glob("*/")
    for number in "123":
        shutil.copy(runs / f"before-{number}.data", f"old{number}.data")
        shutil.copy(runs / f"after-{number}.data", f"new{number}.data")
    shutil.copy("new1.data", "guestprof.data.old")
    diffs = [each for each in commands_of("comparing.md") if each[0] == "diff"]
    for each in commands_of("reading.md") + diffs:
        printed = cli(*each)
        assert printed.out or "Wrote" in printed.err
    for name, expected in ("python.md", "find_region_linear\nless\n"), ("spans.md", ""):
        script = blocks(ROOT / "docs" / name, "python")[0]
        assert (
            subprocess.check_output([sys.executable, "-c", script], text=True, timeout=90)
            == expected
        )
    assert "copy out" in cli("report", "spans.folded").out


def test_every_other_command_has_only_flags_that_exist():
    texts = [block for page in PAGES for block in blocks(page, "(?:sh|yaml)")]
    texts += [command.help.partition("\b")[2] for _, command in verbs()]
    found = [each for text in texts for each in commands(text)]
    assert len(found) > 100
    for folder in ("rootfs", "~/linux", "output/target"):
        Path(folder).mkdir(parents=True)
    root = guestprof.make_context("guestprof", ["record"])
    for words in found:
        command = guestprof
        while isinstance(command, click.Group):
            command, words = command.get_command(None, words[0]), words[1:]
        command.make_context("guestprof", words, root).close()


def test_the_flag_reference_is_that_of_the_parser():
    assert PAGE.read_text() == flag_reference(), "Run ./dev docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in (
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        )
