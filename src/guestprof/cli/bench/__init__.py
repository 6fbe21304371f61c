"""The group of verbs `guestprof bench`."""

import click

from guestprof.cli.bench.files import agent, compare, read
from guestprof.cli.bench.measuring import cross, fs, net, probe, suite, time_, wake


@click.group(commands=[agent, read, compare, wake, fs, cross, suite, probe, net, time_])
def bench() -> None:
    """Run the same microbenchmarks in a guest and on this machine.

    \b
    guestprof bench suite
    guestprof bench fs --guest ssh://root@localhost:2222 --vs-host
    guestprof bench compare before.json after.json
    """
