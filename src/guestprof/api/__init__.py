"""guestprof from Python. The names in `__all__` are public; docs/python.md says which fields are.

Nothing here prints. What a user can mend is raised as GuestprofError.
"""

from guestprof.analysis.annotation import Annotation, ListedLine, SourceListing
from guestprof.analysis.diff.change import Change
from guestprof.analysis.diff.comparison import Comparison, FunctionChange
from guestprof.analysis.dump import Dump, VcpuDump
from guestprof.analysis.dumped_stack import StackFrame, VcpuStack
from guestprof.analysis.dumped_threads import ThreadDump
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.host import HostWeight
from guestprof.analysis.listing import ListedInstruction, Listing
from guestprof.analysis.locks import LockCaller, LockWeight
from guestprof.analysis.neighbours import Neighbour
from guestprof.analysis.owners import OwnerWeight
from guestprof.analysis.places import AddressWeight, LineWeight, ModuleWeight
from guestprof.analysis.stack_ends import StackEnd
from guestprof.analysis.tree import Branch
from guestprof.api.comparing import compare
from guestprof.api.counters import Counting, list_metrics, read_counters
from guestprof.api.experiments import ab
from guestprof.api.inspecting import doctor, dump
from guestprof.api.notifying import GuestprofWarning
from guestprof.api.reading import filtered, load, renamed
from guestprof.api.recording import record, trace, trace_header
from guestprof.api.symbols import symbolize
from guestprof.api.views import (
    addresses,
    annotate,
    callees,
    callers,
    functions,
    host_activities,
    lines,
    locks,
    modules,
    programs,
    stack_ends,
    stacks,
    threads,
    tree,
)
from guestprof.api.writing import write
from guestprof.counters.catalogue import ListedMetric
from guestprof.counters.changes import CounterDelta
from guestprof.errors import CommandFailedError, GuestprofError
from guestprof.notices import Notice
from guestprof.ops.doctor.findings import Diagnosis, Finding
from guestprof.profile.model import Profile

__all__ = [
    "AddressWeight",
    "Annotation",
    "Branch",
    "Change",
    "CommandFailedError",
    "Comparison",
    "CounterDelta",
    "Counting",
    "Diagnosis",
    "Dump",
    "Filters",
    "Finding",
    "FunctionChange",
    "FunctionWeight",
    "GuestprofError",
    "GuestprofWarning",
    "HostWeight",
    "LineWeight",
    "ListedInstruction",
    "ListedLine",
    "ListedMetric",
    "Listing",
    "LockCaller",
    "LockWeight",
    "ModuleWeight",
    "Neighbour",
    "Notice",
    "OwnerWeight",
    "Profile",
    "SourceListing",
    "StackEnd",
    "StackFrame",
    "ThreadDump",
    "VcpuDump",
    "VcpuStack",
    "ab",
    "addresses",
    "annotate",
    "callees",
    "callers",
    "compare",
    "doctor",
    "dump",
    "filtered",
    "functions",
    "host_activities",
    "lines",
    "list_metrics",
    "load",
    "locks",
    "modules",
    "programs",
    "read_counters",
    "record",
    "renamed",
    "stack_ends",
    "stacks",
    "symbolize",
    "threads",
    "trace",
    "trace_header",
    "tree",
    "write",
]
