"""HolisticTraceAnalysis, in a venv of its own because it needs pandas 2."""

import subprocess
import sys
from pathlib import Path

from benchmarks.speed.inputs import Input
from benchmarks.speed.measure import Cost, measure

PROGRAM = """
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir="flat", include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def install_peer(venv: Path) -> Path:
    python = venv / "bin/python"
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "pandas<3", "plotly", "networkx", "psutil", "pyyaml", "pydot"], check=True)
        subprocess.run([*install, "--no-deps", "HolisticTraceAnalysis==0.5.0"], check=True)
        (venv / "installed").touch()
    return python


def measure_peer(python: Path, job: Input, folder: Path) -> Cost:
    (folder / "flat").mkdir()
    for file in job.files:
        (folder / "flat" / file.name).symlink_to(file)
    return measure([python, "-c", PROGRAM], folder)
