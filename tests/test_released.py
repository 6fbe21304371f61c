"""The verbs, flags and Python names of every release still work. Additions are allowed."""

import click
import pytest
from support.released import RELEASES, saved
from support.released_interface import (
    describe_python,
    describe_signature,
    describe_verbs,
    has_field,
    public_values,
    python_breaks,
    verb_breaks,
)

from guestprof import api
from guestprof.cli.main import guestprof


@pytest.mark.parametrize("release", RELEASES)
def test_verbs_and_flags_are_kept(release):
    assert verb_breaks(saved(release, "verbs.json"), describe_verbs(guestprof)) == []


@pytest.mark.parametrize("release", RELEASES)
def test_python_names_and_parameters_are_kept(release):
    assert python_breaks(saved(release, "python.json"), describe_python()) == []


@pytest.mark.parametrize("release", RELEASES)
def test_public_fields_are_kept(release):
    values = public_values()
    for name, paths in saved(release, "fields.json").items():
        assert all(isinstance(value, getattr(api, name)) for value in values[name]), name
        lost = [p for p in paths if not any(has_field(value, p) for value in values[name])]
        assert lost == [], name


def _verb(**changes):
    """Describes a small verb, with some of its parameters replaced, added or (by None) removed."""
    parameters = {
        "json": click.Option(["--json"], is_flag=True),
        "engine": click.Option(["--engine"], type=click.Choice(["a", "b"]), default="a"),
        "rate": click.Option(["-r", "--rate"], type=click.FloatRange(1, 10)),
        "elf": click.Option(["--elf"], multiple=True),
        "source": click.Argument(["source"], required=False),
    } | changes
    return describe_verbs(click.Command("verb", params=[p for p in parameters.values() if p]))


def _engine(*choices, default="a"):
    return click.Option(["--engine"], type=click.Choice(choices), default=default)


def _rate(kind):
    return click.Option(["-r", "--rate"], type=kind)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"json": None}, "--json is gone"),
        ({"json": click.Option(["--json"])}, "--json has the is_flag False"),
        ({"rate": click.Option(["--rate"], type=float)}, "-r is gone"),
        ({"engine": _engine("a")}, "--engine has fewer choices"),
        ({"engine": _engine("a", "b", default="b")}, "--engine has the default 'b'"),
        ({"rate": _rate(click.FloatRange(2, 10))}, "--rate has a narrower range"),
        ({"rate": _rate(click.FloatRange(1, 10, max_open=True))}, "--rate has a narrower range"),
        ({"rate": _rate(click.IntRange(1, 10))}, "--rate takes fewer kinds of value"),
        ({"elf": click.Option(["--elf"])}, "--elf cannot be repeated"),
        ({"elf": click.Option(["--elf"], multiple=True, type=click.Path(exists=True))}, "paths"),
        ({"source": None}, "argument 1 is gone"),
        ({"source": click.Argument(["source"])}, "argument 1 has become required"),
        ({"more": click.Argument(["more"])}, "argument 2 is new and required"),
        ({"more": click.Option(["--more"], required=True)}, "--more is new and required"),
    ],
)
def test_the_check_of_flags_fails_on(changes, complaint):
    assert complaint in "\n".join(verb_breaks(_verb(), _verb(**changes)))


def test_the_check_of_flags_fails_on_a_removed_verb():
    assert verb_breaks(_verb(), {}) == ["guestprof: the verb is gone"]


def test_the_check_of_flags_allows_additions():
    wider = _verb(
        debug=click.Option(["--debug"], is_flag=True),
        engine=_engine("a", "b", "c"),
        rate=click.Option(["-r", "--rate", "--hertz", "renamed"], type=click.FloatRange(0)),
        more=click.Argument(["more"], required=False),
    )
    assert verb_breaks(_verb(), wider) == []


@pytest.mark.parametrize(
    ("later", "complaints"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: None, []),
        (lambda a, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f: c is gone"]),
        (lambda a, d=0, b=1, *, c=2: None, ["f: b has moved"]),
        (lambda a, *, b=1, c=2: None, ["f: b cannot be passed as it was"]),
        (lambda a, b=1, *, c=3: None, ["f: c has the default 3 in place of 2"]),
        (lambda a, b, *, c=2: None, ["f: b has become required"]),
        (lambda a, b=1, *, c=2, d: None, ["f: d is new and required"]),
    ],
)
def test_the_check_of_signatures(later, complaints):
    earlier = describe_signature(lambda a, b=1, *, c=2: None)
    assert python_breaks({"f": earlier}, {"f": describe_signature(later)}) == complaints
