"""`time-chart-tool run`"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --configfile FILE [Snakemake arguments]"
    parser.epilog = "Other arguments go to Snakemake, such as --cores 8, --dry-run or --profile DIR."
    parser.add_argument("--configfile", type=Path, action="append", required=True, metavar="FILE")
    parser.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE", help="override keys of the file")


def run(arguments: argparse.Namespace) -> int:
    from time_chart_tool.config.load import load_config, parse_override
    from time_chart_tool.pipeline.launch import run_workflow

    config = load_config(arguments.configfile, dict(map(parse_override, arguments.config)))
    run_workflow(config, arguments.snakemake_arguments)
    return 0
