"""Recognising a migration, during which the guest must be neither stopped nor resumed by us.

A migration sends the guest's run state along, so a stop of ours at its end would leave the
destination paused.
Source (7.2, 10.0, 11.1): global_state_store in migration/global_state.c.
"""

from guestprof.errors import GuestBusyError
from guestprof.notices import Notice

# Source (7.2, 10.0, 11.1): migration_is_running in migration/migration.c.
_AT_REST = (None, "none", "completed", "failed", "cancelled")

# The two ways in which a stop of ours can spoil a migration that could not be delayed.
SENT_OUR_PAUSE = Notice(
    "migrated-while-stopped",
    "A migration reached its last stage while a sample had the guest stopped, so its destination "
    "may have started paused.",
    "Resume the destination with `cont` in its monitor, or the source if the migration failed.",
)
RESUMED_SOURCE = Notice(
    "resumed-after-migration",
    "A migration ended just as a sample did. The source ran for a moment, and is paused again.",
    "Check the destination, which may need `cont` and may have found its disks locked.",
)


def is_under_way(status: str | None) -> bool:
    """Return whether a migration with this status has yet to end. None stands for no migration."""
    return status not in _AT_REST


def migrating_error() -> GuestBusyError:
    """Return the error for a guest that would have had to be stopped while it migrates."""
    return GuestBusyError(
        "QEMU is migrating the guest, and a stop could spoil that.", "Try again once it has ended."
    )
