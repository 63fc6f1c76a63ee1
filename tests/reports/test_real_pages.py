"""Each kind of page that the tool writes, in a real browser."""

import pytest

from benchmarks.simulator import Fault, Job, simulate
from tests.support.browser import browser, column, figure, hover, open_page, use_everything  # noqa: F401
from tests.support.commands import cli
from tests.support.nightly import write_night
from tests.support.paths import EXAMPLES, MLU, TRACES, needs_real_traces
from tests.support.traces import kernel, launch, op, step, write_trace
from tests.support.workflow import snakemake, write_config
from time_chart_tool.api import track

HOSTILE = "</script><b>=1+1"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflow")
    for number in range(4):
        track(write_night(folder / f"old/n{number}", hours_ago=9 - number), folder / "history", "llama")
    write_night(folder / "nights/n4", sort_us=200)
    job = Job(data=2, steps=4, layers=1)
    write_config(
        folder,
        runs={
            **{name: EXAMPLES / name for name in ("baseline", "slow_loader")},
            "one": simulate(job.single()).write(folder / "one"),
            "two": simulate(job).write(folder / "two"),
        },
        comparisons={"loader": {"runs": ["baseline", "slow_loader"]}},
        scaling={"weak": {"runs": ["two"], "single": "one"}},
        series={"llama": {"traces": "nights/{run}"}},
        comm={"deep_count": 1, "pictures": False},
    )
    snakemake(folder)
    return folder / "results"


def test_the_index_leads_to_pages_that_all_work(open_page, results):  # noqa: F811
    page = open_page(results / "index.html")
    use_everything(page)
    links = page.locator("td a").evaluate_all("links => links.map(link => link.getAttribute('href'))")

    assert len(links) == 7
    for link in links:
        use_everything(open_page(results / link))

    page = open_page(results / "runs/slow_loader/report.html")
    assert page.locator("h1").inner_text().startswith("Rank 2 stalled in the data loader in 3 of 9 steps (sleep, under")
    assert page.locator(".finding code").first.inner_text() == "<built-in function sleep>"
    assert "sleep" in page.locator("#late-against-early .lead").inner_text()
    assert "Late by" in hover(figure(page, "Lateness by rank and step"))
    for name in column(page.locator("#data-quality figure").last, "File"):
        assert (results / "runs/slow_loader" / name).exists()
    assert open_page(results / "comparisons/loader/report.html").locator("[data-block=Waterfall] canvas").count() == 1

    snakemake(results.parent, "--report", "snakemake.zip")
    assert next(results.parent.rglob("snakemake.zip")).stat().st_size > (results / "index.html").stat().st_size


def diagnosed(traces, folder):
    assert cli("diagnose", traces, "--output-dir", folder) == 0
    return folder / "report.html"


@needs_real_traces
@pytest.mark.parametrize(
    "traces", [MLU, TRACES / "jobs/pipeline-long-last-stage", TRACES / "single/ascend.json.gz"], ids=lambda p: p.name
)
def test_the_page_of_a_real_job(open_page, tmp_path, traces):  # noqa: F811
    page = open_page(diagnosed(traces, tmp_path))

    use_everything(page)
    assert page.locator("h2").all_text_contents()[-1] == "Data quality"


def test_a_run_s_page_has_every_section(open_page, tmp_path):  # noqa: F811
    faults = (Fault("gc", (1,), 90, (2, 5)),)
    job = Job(data=4, layers=1, stacks=True, ranks_per_host=2, clock_offset_us=9000, faults=faults)

    page = open_page(diagnosed(simulate(job).write(tmp_path / "job"), tmp_path))

    for title in (
        "Lateness by",
        "By rank, mean",
        "Timeline on",
        "Lag after",
        "Alignment matrix",
        "Bandwidth",
        "Clock offsets",
    ):
        assert hover(figure(page, title))
    assert column(page.locator("#slow-1 figure"), "Name")[0] == "Python GC"


def test_names_stay_text_and_losses_come_first(open_page, tmp_path):  # noqa: F811
    events = [step(0, 10, 100), op(HOSTILE, 11, 5), launch(1, 12), kernel(HOSTILE, 20, 20, 1)]
    write_trace(tmp_path / "<b>/rank0.json", events, 0, 2)
    (tmp_path / "<b>/rank1.json").write_text("")

    page = open_page(diagnosed(tmp_path / "<b>", tmp_path))

    assert column(page.locator("#top-ops figure"), "Name") == [HOSTILE]
    assert "<b>/rank1.json: it is empty" in page.locator("main > :first-child").inner_text()
    assert page.locator("b").count() == 0


def test_a_page_links_only_its_own_run_s_files(tmp_path):
    (tmp_path / "comm_deep_analysis_step_77_idx_0.xlsx").write_text("of another run")

    assert "step_77" not in diagnosed(EXAMPLES / "baseline", tmp_path).read_text()
