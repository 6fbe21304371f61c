"""guestprof from Python. The names in `__all__` are public; docs/python.md says which fields are.

Nothing here prints. What a user can mend is raised as GuestprofError.
"""

from guestprof.analysis.diff.comparison import Change, Comparison, FunctionChange
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import FunctionWeight
from guestprof.api.comparing import compare
from guestprof.api.notifying import GuestprofWarning
from guestprof.api.reading import filtered, functions, load, stacks
from guestprof.api.recording import record
from guestprof.api.writing import write
from guestprof.errors import GuestprofError
from guestprof.notices import Notice
from guestprof.profile.model import Profile

__all__ = [
    "Change",
    "Comparison",
    "Filters",
    "FunctionChange",
    "FunctionWeight",
    "GuestprofError",
    "GuestprofWarning",
    "Notice",
    "Profile",
    "compare",
    "filtered",
    "functions",
    "load",
    "record",
    "stacks",
    "write",
]
