"""The `time-chart-tool` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from time_chart_tool.cli.failures import exit_status_of
from time_chart_tool.cli.process import tune_process

# Each is a module of this package with `add_arguments(parser)` and `run(arguments) -> exit status`.
COMMANDS = {
    "diagnose": "Everything about one run: where the time goes, which rank holds it back, and why",
    "analysis": "Time by op, shape, call stack or kernel",
    "compare": "What changed between runs, with noise told from real change",
    "comm": "Collectives across ranks, and the fast card against the slow one",
    "timeline": "One Perfetto trace of chosen ranks on the calibrated clock",
    "scaling": "A multi-card run against what it should cost",
    "track": "Record a run and judge it against its history",
    "accept": "Make a run's level the new baseline of its series",
    "run": "Run the workflow from a config file",
    "init": "Write a commented config, a Slurm profile and a nightly schedule",
    "doctor": "Check a training host before a run",
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        tune_process()
        argv = sys.argv[1:]
    parser = argparse.ArgumentParser(
        prog="time-chart-tool",
        description="Analyse the PyTorch profiler traces of every rank of a training job.",
        epilog="Exit status: 0 done, 1 failed, 2 wrong usage or config, 3 a series needs attention.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        # `run` passes flags that it does not know to Snakemake, so it may not take them for abbreviations.
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=name != "run")
        if argv and argv[0] == name:
            module = importlib.import_module(f"time_chart_tool.cli.{name}")
            module.add_arguments(command)
            command.add_argument(
                "--log-level",
                type=str.lower,
                choices=["debug", "info", "warning", "error", "critical"],
                default="info",
                help="debug also shows tracebacks (default: info)",
            )

    arguments, unknown = parser.parse_known_args(argv)
    if arguments.command == "run":
        arguments.snakemake_arguments = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if arguments.version:
        from importlib.metadata import version

        print(f"time-chart-tool {version('time-chart-tool')}")
        return 0
    if arguments.command is None:
        parser.error("give a command, such as: time-chart-tool diagnose TRACES")
    return exit_status_of(lambda: module.run(arguments), arguments.log_level)
