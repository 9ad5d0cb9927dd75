"""Helpers for the tests of long runs."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from xprof_tags import analysis
from xprof_tags.recorders import thinning, trace_file, trace_writer, worker_files


def shrink_limits(set_attribute, factor=50):
    """Make a short run thin its trace as a long one does."""
    limits = {
        thinning: "FIRST NEWEST SLOWEST SAMPLE TOTALS LASTING",
        trace_file: "BLOCK LONGEST_BLOCK THIN_FROM MOST",
        trace_writer: "TOTALS_EVERY",
        worker_files: "PRUNE_FROM LEAST_FILE",
    }
    for module, names in limits.items():
        for name in (f"{each}_BYTES" for each in names.split()):
            set_attribute(module, name, getattr(module, name) // factor)


def report_from_totals(folder="xprof_out"):
    """The report on whole traces, as if they had been thinned. It so goes by their totals."""
    with tempfile.TemporaryDirectory() as copy:
        for path in Path(shutil.copytree(folder, f"{copy}/out")).rglob("*.trace.json"):
            path.write_text(path.read_text().replace('"format":1', '"format":2'))
        return analysis.load(f"{copy}/out")


def counts_of(report):
    """The number of steps, and that of each tag's calls."""
    calls = Counter()
    for tag in report["tags"]:
        calls[tag["name"]] += tag["count"]
    return report["steps"] and report["steps"]["count"], calls
