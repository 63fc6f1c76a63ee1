"""Runs real Snakemake on the checkout's workflow."""

import json
import re
import subprocess
import sys
from collections import Counter

from tests.support.paths import CHECKOUT


def write_config(folder, **config):
    path = folder / "config.yaml"
    path.write_text(json.dumps(config, default=str, ensure_ascii=False))
    return path


def snakemake(folder, *arguments, checkout=CHECKOUT, check=True, env=None):
    """Run the workflow on `folder/config.yaml`. The result's `jobs` counts the jobs that ran, by rule."""
    command = [sys.executable, "-m", "snakemake", "-s", checkout / "workflow/Snakefile", "--configfile", "config.yaml"]
    result = subprocess.run([*command, "--cores", "2", *arguments], cwd=folder, capture_output=True, text=True, env=env)
    assert result.returncode == 0 or not check, result.stderr
    result.jobs = Counter(re.findall(r"^(?:local)?rule (?!all:)(\w+):", result.stderr + result.stdout, re.MULTILINE))
    return result
