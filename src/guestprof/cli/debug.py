"""The flag `--debug`, which every verb has. It shows the decisions that guestprof logs."""

import logging

import click

from guestprof.cli import terminal

_logger = logging.getLogger("guestprof")


class _ToStandardError(logging.Handler):
    """Prints each record as one line of plain text, since it may hold a guest's names."""

    def emit(self, record: logging.LogRecord) -> None:
        stage = record.name.removeprefix("guestprof.").partition(".")[0]
        terminal.say(f"debug: {stage}: {record.getMessage()}")


def _turn_on(context: click.Context, _: click.Parameter, is_wanted: bool) -> None:
    if not is_wanted or context.resilient_parsing:
        return
    handler, earlier_level = _ToStandardError(), _logger.level
    _logger.addHandler(handler)
    _logger.setLevel(logging.DEBUG)
    context.call_on_close(lambda: _logger.removeHandler(handler))
    context.call_on_close(lambda: _logger.setLevel(earlier_level))


DEBUG_OPTION = click.Option(
    ["--debug"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_turn_on,
    help="Log each decision, such as a bias that was tried or an engine that was refused.",
)
