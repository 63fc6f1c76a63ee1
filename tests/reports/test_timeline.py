import gzip
import json
from collections import defaultdict

import pytest

from benchmarks.simulator import Fault, Job, simulate
from tests.support.commands import cli
from tests.support.paths import EXAMPLES
from tests.support.traces import kernel, op, step, write_trace
from time_chart_tool.api import diagnose


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    faults = (Fault("loader", (3,), 80, (2,)),)
    run = simulate(Job(data=4, steps=4, layers=1, ranks_per_host=2, clock_offset_us=900_000, faults=faults))
    return run.write(tmp_path_factory.mktemp("job"))


def merged(traces, folder, *flags):
    assert cli("timeline", traces, "--output-dir", folder, *flags) == 0
    return json.loads((folder / "timeline.json").read_text())


def of_phase(trace, phase):
    return [event for event in trace["traceEvents"] if event["ph"] == phase]


def test_the_default_is_the_straggler_and_a_peer_with_collectives_linked_on_one_clock(job, tmp_path):
    trace = merged(job, tmp_path)

    about = trace["timeChartTool"]
    assert (about["steps"], len(about["ranks"]), about["ranks"][-1]) == ([2], 2, 3)
    at = {(span["tid"], span["ts"]): span for span in of_phase(trace, "X")}
    links = defaultdict(list)
    for flow in of_phase(trace, "s") + of_phase(trace, "f"):
        links[flow["cat"], flow["id"]].append(at[flow["tid"], flow["ts"]])
    pairs = [spans for (kind, _), spans in links.items() if kind == "collective"]
    assert pairs
    for first, second in pairs:
        assert first["pid"] != second["pid"]
        assert first["args"]["comm_idx"] == second["args"]["comm_idx"]
        assert first["ts"] + first["dur"] == pytest.approx(second["ts"] + second["dur"], abs=50)


def test_gloo_spans_are_linked_too(tmp_path):
    trace = merged(EXAMPLES / "slow_loader", tmp_path)

    assert 2 in trace["timeChartTool"]["ranks"]
    assert {span["name"] for span in of_phase(trace, "X") if "comm_idx" in span.get("args", ())} == {"gloo:all_reduce"}
    assert any(flow["cat"] == "collective" for flow in of_phase(trace, "s"))


def test_all_ranks_and_steps_keep_every_kernel(job, tmp_path):
    spans = of_phase(merged(job, tmp_path, "--ranks", "all", "--steps", "0-3"), "X")

    assert sum(span["cat"] == "kernel" for span in spans) == sum(r.kernel_count for r in diagnose(job).summary.ranks)


def test_past_the_limit_the_shortest_events_go_and_that_is_said(job, tmp_path):
    trace = merged(job, tmp_path, "--max-events", 40)

    assert len(of_phase(trace, "X")) == 40
    assert "were left out" in trace["timeChartTool"]["notes"][0]


def test_kernels_that_overlap_in_part_get_tracks_of_their_own(tmp_path):
    events = [step(0, 10, 100), op("</script>", 11, 5), kernel("a", 20, 20), kernel("b", 30, 20), kernel("c", 60, 5)]

    spans = of_phase(merged(write_trace(tmp_path / "in/rank0.json", events), tmp_path), "X")

    track = {span["name"]: span["tid"] for span in spans}
    assert track["a"] == track["c"] != track["b"]
    assert "</script>" in track


def test_a_compressed_timeline_beside_the_traces_is_not_read_as_one(tmp_path):
    write_trace(tmp_path / "rank0.json", [kernel("a", 20, 20)])

    assert cli("timeline", tmp_path, "--output-dir", tmp_path, "--output-name", "view.json.gz") == 0

    assert json.loads(gzip.decompress((tmp_path / "view.json.gz").read_bytes()))["traceEvents"]
    assert [rank.kernel_count for rank in diagnose(tmp_path).summary.ranks] == [1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ranks", "9"], "There is no rank 9. The traces have 0-3."),
        (["--steps", "7"], "There is no step 7"),
        (["--from-ms", "1e6"], "Nothing lies between"),
    ],
)
def test_wrong_usage(job, tmp_path, capsys, flags, message):
    assert cli("timeline", job, "--output-dir", tmp_path, *flags) == 2
    assert message in capsys.readouterr().err


def test_a_trace_is_never_overwritten(tmp_path):
    content = write_trace(tmp_path / "timeline.json", [kernel("a", 20, 20)]).read_bytes()

    assert cli("timeline", tmp_path, "--output-dir", tmp_path) == 2
    assert (tmp_path / "timeline.json").read_bytes() == content
