"""The Python API: the functions behind the commands. See docs/api.md.

Each name is imported on first use, because the libraries of all of them together take a second to load.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from time_chart_tool.config.comm import CommSettings as CommSettings
    from time_chart_tool.config.dask import DaskSettings as DaskSettings
    from time_chart_tool.config.load import load_config as load_config
    from time_chart_tool.config.reading import InputOptions as InputOptions
    from time_chart_tool.config.reading import Limits as Limits
    from time_chart_tool.config.reading import Patterns as Patterns
    from time_chart_tool.config.reading import ReadSettings as ReadSettings
    from time_chart_tool.config.series import Judging as Judging
    from time_chart_tool.config.site import Site as Site
    from time_chart_tool.errors import TimeChartError as TimeChartError
    from time_chart_tool.errors import UsageError as UsageError
    from time_chart_tool.pipeline.comm import comm as comm
    from time_chart_tool.pipeline.compare import compare as compare
    from time_chart_tool.pipeline.compare import compare_in_full as compare_in_full
    from time_chart_tool.pipeline.diagnose import diagnose as diagnose
    from time_chart_tool.pipeline.doctor import compare_hosts as compare_hosts
    from time_chart_tool.pipeline.doctor import doctor as doctor
    from time_chart_tool.pipeline.launch import run_workflow as run_workflow
    from time_chart_tool.pipeline.ops import analysis as analysis
    from time_chart_tool.pipeline.scaling import scaling as scaling
    from time_chart_tool.pipeline.series.accept import accept as accept
    from time_chart_tool.pipeline.series.browse import read_history as read_history
    from time_chart_tool.pipeline.series.track import track as track
    from time_chart_tool.pipeline.starter import init as init
    from time_chart_tool.pipeline.timeline import timeline as timeline

_NAMES_IN = {
    "config.comm": ["CommSettings"],
    "config.dask": ["DaskSettings"],
    "config.load": ["load_config"],
    "config.reading": ["InputOptions", "Limits", "Patterns", "ReadSettings"],
    "config.series": ["Judging"],
    "config.site": ["Site"],
    "errors": ["TimeChartError", "UsageError"],
    "pipeline.comm": ["comm"],
    "pipeline.timeline": ["timeline"],
    "pipeline.compare": ["compare", "compare_in_full"],
    "pipeline.diagnose": ["diagnose"],
    "pipeline.doctor": ["compare_hosts", "doctor"],
    "pipeline.launch": ["run_workflow"],
    "pipeline.ops": ["analysis"],
    "pipeline.scaling": ["scaling"],
    "pipeline.series.accept": ["accept"],
    "pipeline.series.browse": ["read_history"],
    "pipeline.series.track": ["track"],
    "pipeline.starter": ["init"],
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"time_chart_tool.{_MODULE_OF[name]}"), name)
