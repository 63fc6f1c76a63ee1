"""The Python API: the functions behind the commands. See docs/api.md."""

from time_chart_tool.config.load import load_config
from time_chart_tool.config.reading import InputOptions, Limits, Patterns, ReadSettings
from time_chart_tool.config.series import Judging
from time_chart_tool.config.site import Site
from time_chart_tool.errors import TimeChartError, UsageError
from time_chart_tool.pipeline.compare import compare, compare_in_full
from time_chart_tool.pipeline.diagnose import diagnose
from time_chart_tool.pipeline.doctor import compare_hosts, doctor
from time_chart_tool.pipeline.launch import run_workflow
from time_chart_tool.pipeline.ops import analysis
from time_chart_tool.pipeline.scaling import scaling
from time_chart_tool.pipeline.series.accept import accept
from time_chart_tool.pipeline.series.browse import read_history
from time_chart_tool.pipeline.series.track import track
from time_chart_tool.pipeline.starter import init

__all__ = [
    "InputOptions",
    "Judging",
    "Limits",
    "Patterns",
    "ReadSettings",
    "Site",
    "TimeChartError",
    "UsageError",
    "accept",
    "analysis",
    "compare",
    "compare_hosts",
    "compare_in_full",
    "diagnose",
    "doctor",
    "init",
    "load_config",
    "read_history",
    "run_workflow",
    "scaling",
    "track",
]
