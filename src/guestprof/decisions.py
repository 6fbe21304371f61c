"""Logging the decisions of code that runs for every sample, without flooding the log."""

import logging
from collections import Counter
from collections.abc import Hashable


class DecisionLog:
    """Writes each distinct decision to the debug log once, and only so many of each kind.

    Lines that have the same format string are of one kind. At most `most` of a kind are logged, and
    of those at most `most_per_subject` about one subject, so that a subject that comes early cannot
    crowd out the rest. Nothing is remembered while debug logging is off.
    """

    def __init__(self, name: str, *, most: int = 48, most_per_subject: int = 6) -> None:
        self._logger = logging.getLogger(name)
        self._most, self._most_per_subject = most, most_per_subject
        self._logged: set[tuple[str, Hashable]] = set()
        self._by_kind = Counter[str]()
        self._by_subject = Counter[tuple[str, Hashable]]()
        self._cut_kinds: set[str] = set()

    @property
    def is_on(self) -> bool:
        """Whether debug logging is on. Ask before doing work that serves only the log."""
        return self._logger.isEnabledFor(logging.DEBUG)

    def debug(
        self, message: str, *arguments: Hashable, key: Hashable = None, subject: Hashable = None
    ) -> None:
        """Log `message % arguments`, unless it has been logged or there are enough of its kind.

        Two lines of a kind are the same decision if their `key` is equal, which by default is their
        arguments. An argument that is costly to compute may be a function, which is called only if
        the line is logged; such a line needs a `key`.
        """
        if not self.is_on:
            return
        decision = message, arguments if key is None else key
        if decision in self._logged or not self._has_room(message, subject):
            return
        self._logged.add(decision)
        self._by_kind[message] += 1
        self._by_subject[message, subject] += 1
        values = (each() if callable(each) else each for each in arguments)
        self._logger.debug(message, *values, stacklevel=2)
        if not self._has_room(message, subject) and message not in self._cut_kinds:
            self._cut_kinds.add(message)
            self._logger.debug("From here on, lines like the last one may be left out.")

    def _has_room(self, message: str, subject: Hashable) -> bool:
        if self._by_kind[message] >= self._most:
            return False
        return subject is None or self._by_subject[message, subject] < self._most_per_subject
