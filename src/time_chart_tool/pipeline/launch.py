"""Starts the packaged workflow."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from time_chart_tool.config.workflow import Config
from time_chart_tool.errors import TimeChartError
from time_chart_tool.pipeline.plan import find_runs, with_absolute_paths
from time_chart_tool.pipeline.workers import usable_workers
from time_chart_tool.store.files import write_json
from time_chart_tool.store.fingerprint import PACKAGE


def workflow_root() -> Path:
    """Find the folder that holds workflow/, scripts/ and envs/. An editable install uses the checkout's own."""
    return PACKAGE / "_bundle" if (PACKAGE / "_bundle").is_dir() else PACKAGE.parents[1]


def run_workflow(config: Config, snakemake_arguments: Sequence[str] = ()) -> None:
    config = with_absolute_paths(config)
    find_runs(config)
    work = Path(config.results, ".work")
    work.mkdir(parents=True, exist_ok=True)
    command = [
        *(sys.executable, "-m", "snakemake"),
        *("--snakefile", str(workflow_root() / "workflow/Snakefile")),
        *("--configfile", str(work / "config.json")),
        *("--directory", config.results),
        *("--cores", str(usable_workers())),
        # Snakemake's own locks outlive a killed run, and one run deletes those of another. Ours does neither.
        "--nolock",
        *snakemake_arguments,
    ]
    try:
        with FileLock(work / "lock", timeout=0):
            write_json(work / "config.json", config)
            status = subprocess.run(command, check=False).returncode
    except Timeout:
        raise TimeChartError(f"Another run is using {config.results}. Try again when it has finished.") from None
    if status:
        raise TimeChartError(
            f"The workflow failed; the cause is above, and the logs are in {config.results}/logs."
        )
