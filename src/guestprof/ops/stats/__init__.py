"""The operations of the `stats` verbs, which read counters."""
