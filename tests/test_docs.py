"""What the manual shows works as typed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import CHECKOUT
from time_chart_tool import api

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BIN = Path(sys.executable).parent


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", "config", "examples"):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    return tmp_path


def test_the_commands_of_the_readme(clone):
    commands = [line for block in blocks(PAGES[0], "sh") for line in block.splitlines() if "make test" not in line]
    # This environment stands in for the one that make would set up.
    script = "\n".join(commands).replace("make run", f"make run BIN='{BIN}' --assume-old .venv/installed")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    result = subprocess.run(["sh", "-ec", script], cwd=clone, env=environment, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert blocks(PAGES[0], "text")[0] in result.stdout
    assert (clone / "results/index.html").exists()
    assert (clone / "out/report.html").exists()


def test_the_example_of_the_api(clone, monkeypatch, capsys):
    monkeypatch.chdir(clone)

    exec(blocks(CHECKOUT / "docs/api.md", "python")[0])

    assert "[2] data_loading" in capsys.readouterr().out


def test_every_name_of_the_api_exists_and_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)

    assert [name for name in dir(api) if not (getattr(api, name) and re.search(rf"\b{name}\b", manual))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
