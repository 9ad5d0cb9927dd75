"""Turns a prepared trace into one `Report`, in which each figure is computed once."""

from xprof_tags.analysis.measure.build import measure
from xprof_tags.analysis.measure.lines import LineTime
from xprof_tags.analysis.measure.report import Pass, Rank, Report
from xprof_tags.analysis.measure.rows import Row, TopEntry
from xprof_tags.analysis.measure.series import StepSeries

__all__ = ["LineTime", "Pass", "Rank", "Report", "Row", "StepSeries", "TopEntry", "measure"]
