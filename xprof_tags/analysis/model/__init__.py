"""The trace, as every later stage knows it, and the arithmetic and wording that they share."""

# ruff: noqa: F401

from xprof_tags.analysis.model.causes import Causes, CodeLine, Hang, Recompile, Samples, Stack
from xprof_tags.analysis.model.events import (
    EMPTY_COLUMN,
    NONE,
    EventTable,
    Floats,
    Ints,
    Kernels,
    Mask,
    Operators,
    Ranges,
    Steps,
)
from xprof_tags.analysis.model.gpu_work import Activity
from xprof_tags.analysis.model.names import Names
from xprof_tags.analysis.model.totals import Kept, Totals
from xprof_tags.analysis.model.trace import (
    FunctionStats,
    MachineState,
    Notes,
    Place,
    Process,
    RunError,
    RunFacts,
    Trace,
    TraceError,
)
