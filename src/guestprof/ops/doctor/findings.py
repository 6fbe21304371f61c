"""What `doctor` finds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# A note is about something that works less well than it could. After a failure, a recording would
# be impossible or would lack names.
Verdict = Literal["ok", "note", "fail"]


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    verdict: Verdict
    # What was checked, in a few lowercase words joined by hyphens. It never changes.
    code: str
    # Whole sentences, which end with the remedy if there is one.
    text: str


@dataclass(frozen=True)
class Diagnosis:
    """All findings, in the order in which they were made."""

    findings: list[Finding]
    # The engine that `record` would use. It is None if there was no guest, or if no engine works.
    engine: str | None

    @property
    def has_failed(self) -> bool:
        return any(each.verdict == "fail" for each in self.findings)


class Findings:
    """Collects findings, and passes each on as it is made."""

    def __init__(self, on_finding: Callable[[Finding], None] | None) -> None:
        self._on_finding = on_finding
        self.made: list[Finding] = []

    def add(self, verdict: Verdict, code: str, text: str) -> None:
        self.made.append(finding := Finding(verdict, code, text))
        if self._on_finding:
            self._on_finding(finding)
