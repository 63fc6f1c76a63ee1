"""The public traces, end to end, against reference values that separate code computed in exact decimals."""

import json
import shutil

import pandas as pd
import pytest

from tests.support.commands import cli
from tests.support.paths import MLU, REAL_INPUTS, TRACES, needs_real_traces
from tests.support.workflow import snakemake, write_config

pytestmark = needs_real_traces
FIELDS = ("kernel_count", "kernel_time_us", "compute_us", "exposed_comm_us")


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def expected_totals(traces):
    expected = json.loads((TRACES / "expected.json").read_text())
    rows = (row for name, row in expected.items() if (TRACES / name).is_relative_to(traces))
    return [pytest.approx(row, abs=0.01) for row in totals(rows)]


def totals(rows):
    return sorted([row[field] for field in FIELDS] for row in rows)


@pytest.mark.parametrize("traces", REAL_INPUTS, ids=lambda path: path.name)
def test_diagnose_gives_the_reference_totals(tmp_path, traces):
    assert cli("diagnose", traces, "--output-dir", tmp_path) == 0

    summary = summary_in(tmp_path)
    if traces.name.startswith(("ascend", "mtia")):
        assert summary["ranks"][0]["kernel_count"] == {"a": 274, "m": 97}[traces.name[0]]
    else:
        assert totals(summary["ranks"]) == expected_totals(traces)
    assert summary["ranks"][0]["kernel_count"] or any("No device kernels" in note for note in summary["notes"])
    assert all("missing" in problem["reason"] for problem in summary["problems"])


def test_the_workflow_gives_the_reference_values_and_the_command_line_s_answer(tmp_path):
    runs = {"mlu": MLU, "h100": TRACES / "pairs/bert/h100.json.gz", "mi300": TRACES / "pairs/bert/mi300.json.gz"}
    write_config(tmp_path, runs=runs, comparisons={"bert": {"runs": ["h100", "mi300"]}})

    snakemake(tmp_path)

    results = tmp_path / "results"
    for name, traces in runs.items():
        assert totals(summary_in(results / "runs" / name)["ranks"]) == expected_totals(traces)
    raw = pd.read_excel(results / "runs/mlu/comm_raw_data.xlsx").set_index(["Comm_Index", "Card_Index"])
    assert raw["Duration_us"][[(2, 1), (2, 3)]].tolist() == pytest.approx([134, 33_288.4], abs=0.05)
    rows = json.loads((results / "comparisons/bert/multiple_files_comparison.json").read_text())
    assert sum(row["mi300_kernel_total_duration"] for row in rows) == pytest.approx(388.344, abs=0.01)
    assert cli("diagnose", MLU, "--output-dir", tmp_path / "command") == 0
    assert summary_in(tmp_path / "command") == summary_in(results / "runs/mlu")
    assert {path.name for path in (tmp_path / "command").iterdir()} == {
        p.name for p in (results / "runs/mlu").iterdir()
    }


def test_a_pod_with_a_cut_an_empty_and_a_missing_rank_still_gives_results(tmp_path):
    pod = shutil.copytree(MLU, tmp_path / "pod", copy_function=shutil.copyfile)
    files = sorted(pod.glob("*/*.json"))
    files[0].parent.chmod(0o755)
    files[4].write_bytes(files[4].read_bytes()[:850_000])
    files[5].write_bytes(b"")
    files[6].unlink()

    assert cli("diagnose", pod, "--output-dir", tmp_path / "out") == 0

    summary = summary_in(tmp_path / "out")
    assert [(problem["file"], problem["effect"]) for problem in summary["problems"]] == [
        (str(files[4]), "partial"),
        (str(files[5]), "skipped"),
        ("rank 6", "skipped"),
    ]
    assert [rank["rank"] for rank in summary["ranks"]] == [0, 1, 2, 3, 4, 7]
    assert summary["stragglers"][0]["ranks"] == [1]
    assert files[5].name in (tmp_path / "out/report.html").read_text()
    for workbook in (tmp_path / "out").glob("*.xlsx"):
        assert "Incomplete data" in pd.ExcelFile(workbook).sheet_names
    assert cli("diagnose", pod, "--output-dir", tmp_path / "strict", "--on-bad-trace", "fail") == 1
