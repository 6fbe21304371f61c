"""Keeping the default run of the tests short."""

import pytest


def slow_for(values, *slow):
    """Return the values as a test's parameters, of which those in `slow` run only with -m slow."""
    assert set(slow) <= set(values)
    return [pytest.param(each, marks=pytest.mark.slow if each in slow else ()) for each in values]
