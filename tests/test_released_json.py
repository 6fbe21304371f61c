"""Every JSON output keeps the keys and types that each release gave it. Additions are allowed."""

import pytest
from support.product import run
from support.released import RELEASES, saved
from support.released_shapes import (
    LINUX_GUEST,
    SOURCES,
    assert_shape_is_kept,
    examples_from,
    shape_breaks,
    shape_of,
)


def _output_of(*arguments, **options):
    return run(*arguments, **options).stdout


@pytest.mark.parametrize("source", SOURCES)
def test_shapes_are_kept(source):
    examples = examples_from(SOURCES[source], _output_of)
    for release in RELEASES:
        assert set(saved(release, "shapes.json").get(source, ())) <= set(examples)
    for name, documents in examples.items():
        assert_shape_is_kept(source, name, documents)


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_verb_with_json_has_a_shape_that_is_checked(release):
    shapes = saved(release, "shapes.json")
    assert set(shapes) <= {*SOURCES, LINUX_GUEST}
    covered = {"guestprof " + name.partition(" -")[0] for each in shapes.values() for name in each}
    verbs = saved(release, "verbs.json")
    with_json = {verb for verb, described in verbs.items() if "--json" in described["flags"]}
    assert with_json and with_json - covered == set()


_OLD = {"rows": [{"n": 1, "share": 0.5, "file": "a.c"}, {"n": 2, "share": 0.5, "file": None}]}


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([], ".rows[] is missing"),
        (None, ".rows is always null"),
        ([{"share": 0.5, "file": "a.c"}], ".rows[].n is missing"),
        ([{"n": "1", "share": 0.5, "file": "a.c"}], ".rows[].n is string, not ['integer']"),
        ([{"n": 1.0, "share": 0.5, "file": "a.c"}], ".rows[].n is number, not ['integer']"),
        ([{"n": 1, "share": 0.5, "file": None}], ".rows[].file is always null"),
        (
            [*_OLD["rows"], {"n": None, "share": 0.5, "file": None}],
            ".rows[].n is null, not ['integer']",
        ),
        ([*_OLD["rows"], {"n": 1, "share": 0.5}], ".rows[].file is absent, not ['null', 'string']"),
    ],
)
def test_the_check_of_shapes_fails_on(rows, complaint):
    assert complaint in shape_breaks(shape_of([_OLD]), shape_of([{"rows": rows}]))


def test_the_check_of_shapes_allows_additions():
    new = {"rows": [{"n": 1, "share": 1, "file": "a.c", "line": 3}], "more": []}
    assert shape_breaks(shape_of([_OLD]), shape_of([new])) == []
