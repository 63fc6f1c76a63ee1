"""What the Snakefile needs to know before it builds its graph: each run's shards, checked against the store.

Paths that start with `.work` or `.store` are relative to the results folder.
"""

import dataclasses
from pathlib import Path

from msgspec import Struct

from time_chart_tool.config.reading import ReadSettings
from time_chart_tool.config.workflow import Config, Run
from time_chart_tool.errors import UsageError
from time_chart_tool.pipeline.discover import Discovery, discover
from time_chart_tool.pipeline.shards import entry_names, make_shards, text_bytes
from time_chart_tool.store.files import write_json
from time_chart_tool.store.fingerprint import digest
from time_chart_tool.store.layout import is_complete

STORE = ".store"
PLAN_FILE = ".work/plan.json"


class Shard(Struct):
    members: str
    """The file that lists its traces. Its name changes when any of them does, and that reruns the shard."""
    text_bytes: int
    largest_text_bytes: int


class RunPlan(Struct):
    shards: dict[str, Shard]
    notes: list[str]


def absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def with_absolute_paths(config: Config) -> Config:
    """Settle relative paths, since the workflow moves into the results folder."""
    return dataclasses.replace(
        config,
        results=absolute(config.results),
        history=absolute(config.history),
        runs={name: dataclasses.replace(run, traces=absolute(run.traces)) for name, run in config.runs.items()},
    )


def find_runs(config: Config) -> dict[str, Discovery]:
    """Find every run's traces. This writes nothing, so a wrong config leaves nothing behind."""
    if not config.runs and not config.series:
        raise UsageError("The config names no `runs` and no `series`. `time-chart-tool init` writes an example.")
    return {name: _find_run(name, run, Path(config.results)) for name, run in config.runs.items()}


def plan_run(name: str, found: Discovery, results: Path, reading: ReadSettings) -> RunPlan:
    shards = {}
    for shard, files in make_shards(found.files).items():
        members = f".work/members/{digest(files)}.json"
        if not (results / members).exists():
            write_json(results / members, files)
        store = str(results / STORE)
        if not all(is_complete(f"{store}/{entry}") for entry in entry_names(files, reading)):
            # Snakemake does not know the store's files, so it learns of a deleted one from the manifest's absence.
            (results / manifest_path(name, shard)).unlink(missing_ok=True)
        sizes_bytes = list(map(text_bytes, files))
        shards[shard] = Shard(members, sum(sizes_bytes), max(sizes_bytes))
    return RunPlan(shards, found.notes)


def manifest_path(run: str, shard: str) -> str:
    return f".work/runs/{run}/shards/{shard}.json"


def _find_run(name: str, run: Run, results: Path) -> Discovery:
    try:
        return discover(run.traces, run.attempt, without=results)
    except UsageError as error:
        raise UsageError(f"runs.{name}: {error}") from None
