"""guestprof from Python. The names in `__all__` are public; docs/python.md says which fields are.

Nothing here prints. What a user can mend is raised as GuestprofError.
"""

from guestprof.analysis.annotation import Annotation, ListedLine, SourceListing
from guestprof.analysis.diff.change import Change
from guestprof.analysis.diff.comparison import Comparison, FunctionChange
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.listing import ListedInstruction, Listing
from guestprof.analysis.neighbours import Neighbour
from guestprof.analysis.owners import OwnerWeight
from guestprof.analysis.places import AddressWeight, LineWeight, ModuleWeight
from guestprof.analysis.tree import Branch
from guestprof.api.comparing import compare
from guestprof.api.notifying import GuestprofWarning
from guestprof.api.reading import filtered, load, renamed
from guestprof.api.recording import record
from guestprof.api.symbols import symbolize
from guestprof.api.views import (
    addresses,
    annotate,
    callees,
    callers,
    functions,
    lines,
    modules,
    programs,
    stacks,
    threads,
    tree,
)
from guestprof.api.writing import write
from guestprof.errors import GuestprofError
from guestprof.notices import Notice
from guestprof.profile.model import Profile

__all__ = [
    "AddressWeight",
    "Annotation",
    "Branch",
    "Change",
    "Comparison",
    "Filters",
    "FunctionChange",
    "FunctionWeight",
    "GuestprofError",
    "GuestprofWarning",
    "LineWeight",
    "ListedInstruction",
    "ListedLine",
    "Listing",
    "ModuleWeight",
    "Neighbour",
    "Notice",
    "OwnerWeight",
    "Profile",
    "SourceListing",
    "addresses",
    "annotate",
    "callees",
    "callers",
    "compare",
    "filtered",
    "functions",
    "lines",
    "load",
    "modules",
    "programs",
    "record",
    "renamed",
    "stacks",
    "symbolize",
    "threads",
    "tree",
    "write",
]
