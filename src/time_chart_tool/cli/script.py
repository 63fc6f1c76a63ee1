"""Runs one pipeline stage as a workflow job."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NoReturn, get_origin, get_type_hints

import msgspec

from time_chart_tool.cli.failures import exit_status_of
from time_chart_tool.cli.process import tune_process

# On import, because a script imports its stage, and with it numpy, before it calls `run_stage`.
tune_process()


def run_stage(stage: Callable[..., object]) -> NoReturn:
    """Call `stage` with the `name=value` arguments of this process.

    Paths and strings are given as they are, anything else as JSON. `log` names the job's log file, and `code` only
    makes Snakemake rerun the job when the library changes.
    """
    given = dict(argument.split("=", 1) for argument in sys.argv[1:])
    log_file = Path(given.pop("log"))
    del given["code"]
    kinds = get_type_hints(stage)

    def work() -> None:
        stage(**{name: _convert(text, kinds[name]) for name, text in given.items()})

    sys.exit(exit_status_of(work, "warning", log_file))


def _convert(text: str, kind: type) -> object:
    if kind in (Path, str):
        return kind(text)
    if get_origin(kind) is Literal:
        return text
    return msgspec.json.decode(text, type=kind, dec_hook=lambda custom, value: custom(value))
