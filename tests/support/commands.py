import subprocess
import sys

from time_chart_tool.cli.main import main


def cli(*arguments):
    """Run a command in this process, which spares its imports, and return its exit status."""
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def cli_process(*arguments, **options):
    command = [sys.executable, "-m", "time_chart_tool", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
