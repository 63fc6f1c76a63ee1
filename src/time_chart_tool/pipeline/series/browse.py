"""A series' history, for notebooks."""

from pathlib import Path

import pandas as pd

from time_chart_tool.analysis.regression.judge import judge_history
from time_chart_tool.config.series import Judging
from time_chart_tool.errors import UsageError
from time_chart_tool.report.series.tables import runs_frame
from time_chart_tool.store.history import History


def read_history(history: str | Path, series: str, judging: Judging | None = None) -> pd.DataFrame:
    """Return a row for each run, oldest first, with its main numbers and the status that it had as the newest."""
    stored = History(history, series)
    if not (records := stored.read_all()):
        raise UsageError(f"{history} holds no runs of a series '{series}'.")
    return runs_frame(judge_history(records, set(stored.accepted()), judging or Judging()))
