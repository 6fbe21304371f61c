"""Recognising a migration, during which the guest must be neither stopped nor resumed by us.

A migration sends the guest's run state along, so a stop of ours at its end would leave the
destination paused.
Source (7.2, 10.0, 11.1): global_state_store in migration/global_state.c.
"""

from guestprof.errors import GuestBusyError

# Source (7.2, 10.0, 11.1): migration_is_running in migration/migration.c.
_AT_REST = (None, "none", "completed", "failed", "cancelled")


def is_under_way(status: str | None) -> bool:
    """Return whether a migration with this status has yet to end. None stands for no migration."""
    return status not in _AT_REST


def migrating_error() -> GuestBusyError:
    """Return the error for a guest that would have had to be stopped while it migrates."""
    return GuestBusyError(
        "QEMU is migrating the guest, and a stop could spoil that.", "Try again once it has ended."
    )
