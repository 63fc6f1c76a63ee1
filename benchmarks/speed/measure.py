"""Times a whole process, and finds the peak memory of it and all its children together."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_EVERY_S = 0.1


@dataclass(frozen=True, order=True)
class Cost:
    wall_s: float
    peak_mb: float


def measure(command: Sequence[str | Path], folder: Path) -> Cost:
    """Run a command in `folder`, with a trace cache of that folder's own."""
    environment = {**os.environ, "TIME_CHART_TOOL_CACHE": str(folder / "cache")}
    peaks_bytes, finished = [0], threading.Event()

    def sample(root: psutil.Process) -> None:
        while not finished.wait(SAMPLE_EVERY_S):
            with suppress(psutil.Error):
                peaks_bytes.append(sum(each.memory_info().rss for each in (root, *root.children(recursive=True))))

    with tempfile.TemporaryFile() as output:
        start_s = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        threading.Thread(target=sample, args=[psutil.Process(process.pid)]).start()
        process.wait()
        wall_s = time.perf_counter() - start_s
        finished.set()
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read()[-3000:].decode(errors='replace')}")
    return Cost(wall_s, max(peaks_bytes) / 1e6)
