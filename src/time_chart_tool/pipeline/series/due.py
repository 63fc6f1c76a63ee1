"""Whether a series must be judged again. That depends on its history and on the time, which Snakemake cannot see."""

import time
from pathlib import Path

from msgspec import Struct

from time_chart_tool.store.files import read_json
from time_chart_tool.store.fingerprint import digest
from time_chart_tool.store.history import History

# The folder in which the user started the workflow, where the notify command runs.
START_VARIABLE = "TIME_CHART_TOOL_START_FOLDER"


class Outcome(Struct):
    """What the last judging of a series found, and for how long that holds."""

    history: str
    status: str
    needs_attention: bool
    headline: str
    valid_until_s: float | None
    notify_error: str


def outcome_path(series: str) -> str:
    return f".work/series/{series}/outcome.json"


def history_digest(history: History) -> str:
    files = [history.record_file(run).stat() for run in history.runs()]
    return digest(history.folder, history.runs(), [(f.st_size, f.st_mtime_ns) for f in files], history.accepted())


def expire_outcome(results: Path, history: History) -> None:
    """Delete an outcome that no longer holds, which makes Snakemake judge again."""
    if (path := results / outcome_path(history.series)).exists():
        outcome = read_json(path, Outcome)
        has_run_out = outcome.valid_until_s is not None and time.time() > outcome.valid_until_s
        if has_run_out or outcome.notify_error or outcome.history != history_digest(history):
            path.unlink()
