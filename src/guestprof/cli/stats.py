"""The group of `stats` verbs."""

import click

from guestprof.cli.stats_read import get, list_metrics, providers
from guestprof.cli.stats_run import run
from guestprof.cli.stats_system import free, ps, pstat, ss, uptime
from guestprof.cli.stats_watch import watch


@click.group(commands=[providers, list_metrics, get, run, watch, ps, pstat, free, uptime, ss])
def stats() -> None:
    """Read counters: a guest's variables, QEMU's statistics, and those of Linux or Motor OS.

    A counter is named PROVIDER[:METRIC[:SCOPE]]. The providers are symbol, vm, guest and host.

    \b
    guestprof stats get symbol:hits --qmp /tmp/qmp.sock -e kernel.elf
    guestprof stats run vm:disk --qmp /tmp/qmp.sock -- ./send-work.sh
    guestprof stats watch --guest ssh://root@localhost:2222
    """
