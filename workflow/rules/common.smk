"""The config, the plan, and the helpers that every rule uses."""

import shlex
import sys
from pathlib import Path

import msgspec

from time_chart_tool.config.load import load_config
from time_chart_tool.errors import TimeChartError
from time_chart_tool.pipeline import plan
from time_chart_tool.store.files import read_json, write_json
from time_chart_tool.store.fingerprint import code_digest

ROOT = Path(workflow.basedir).parent
ENVIRONMENT = str(ROOT / "envs/time-chart-tool.yaml")
# Each rule file adds its final outputs.
TARGETS = []


def script(name, **arguments):
    """Build the command for scripts/NAME.py. As a param, it reruns the job when the code or an argument changes."""
    path = ROOT / "scripts" / f"{name}.py"
    return shlex.join([sys.executable, str(path), f"code={code_digest(path)}", *map(argument, arguments.items())])


def argument(item):
    name, value = item
    return f"{name}={value if isinstance(value, str | Path) else msgspec.json.encode(value).decode()}"


def plan_runs(config):
    results = Path(config.results)
    # Cluster jobs parse the Snakefile again, and must see the files that the main process saw.
    if not workflow.is_main_process:
        return read_json(results / plan.PLAN_FILE, dict[str, plan.RunPlan])
    runs = {name: plan.plan_run(name, found, results, config.reading) for name, found in plan.find_runs(config).items()}
    write_json(results / plan.PLAN_FILE, runs)
    return runs


try:
    # The files are read again by our own loader, which keeps names such as `no` and `1.10` as they were typed.
    CONFIG = plan.with_absolute_paths(
        load_config(workflow.configfiles or ["config/config.yaml"], workflow.config_settings.config)
    )
    RUNS = plan_runs(CONFIG)
except TimeChartError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_status)

# --directory says where relative paths start. Left set, it would also cancel the move into the results folder.
workflow.overwrite_workdir = None


wildcard_constraints:
    run="[^/]+",
    name="[^/]+",
    shard=r"\w+",
