"""The command and the workflow rule, on the example of Cambricon's performance handbook."""

import json
import os

import openpyxl
import pytest

from tests.support.commands import cli
from tests.support.traces import kernel, launch, op, step, write_trace
from tests.support.workflow import snakemake, write_config

COUNTS = (4197376, 54588416, 52490240, 52482048, 57286656, 44687360)
BENCHMARK_MS = (23, 381, 371, 371, 398, 321)
MEASURED_MS = (68, 428, 419, 375, 378, 369)


def write_handbook_job(folder, ranks=(0, 1), early_us=0):
    """Rank 0 joins each all-reduce `early_us` before rank 1."""
    for rank in ranks:
        events, now_us, waiting_us = [step(0, 0, 3_000_000)], 100_000, early_us * (rank == 0)
        for index, (count, measured_ms) in enumerate(zip(COUNTS, MEASURED_MS, strict=True), 1):
            args = {"Collective name": "allreduce", "dtype": "Float", "In msg nelems": count, "Out msg nelems": count}
            args |= {"Group size": 2, "Process Group Name": "0", "Process Group Ranks": "[0, 1]"}
            events += [
                op("record_param_comms", 100 * index, 50),
                launch(index, 100 * index + 10),
                kernel(
                    "ncclDevKernel_AllReduce", now_us - waiting_us, 1000 * measured_ms + waiting_us, index, 20, args
                ),
            ]
            now_us += 1000 * measured_ms + 50_000
        write_trace(folder / f"rank{rank}.json", events, rank, 2)
    return folder


def write_csv(path, header="op,count,dtype,in-avg-lat", row="allreduce,{count},float,{ms}"):
    rows = [
        row.format(count=count, ms=ms, us=1000 * ms, mib=count / 2**18, size=4 * count)
        for count, ms in zip(COUNTS, BENCHMARK_MS, strict=True)
    ]
    path.write_text("\n".join([header, *rows]))
    return path


def run_scaling(folder, *arguments):
    assert cli("scaling", *arguments, "--output-dir", folder / "out") == 0
    return json.loads((folder / "out/scaling.json").read_text())["runs"][0]


@pytest.mark.parametrize(("ranks", "early_us", "wait_ms"), [((0, 1), 0, 0), ((0, 1), 10_000, 30), ((0,), 0, None)])
def test_the_handbooks_table(tmp_path, capsys, ranks, early_us, wait_ms):
    traces = write_handbook_job(tmp_path / "traces", ranks, early_us)

    run = run_scaling(tmp_path, traces, "--benchmark", write_csv(tmp_path / "benchmark.csv"))

    header, *rows = openpyxl.load_workbook(tmp_path / "out/scaling.xlsx")["Collectives"].values
    *rows, total = (dict(zip(header, row, strict=True)) for row in rows)
    expected = list(zip(COUNTS, BENCHMARK_MS, MEASURED_MS, strict=True))
    assert [(row["count"], row["benchmark_ms"], row["measured_ms"]) for row in rows] == expected
    assert (round(total["mib"], 1), total["benchmark_ms"], total["measured_ms"]) == (1013.7, 1865, 2037)
    assert total["wait_ms"] == wait_ms
    assert (run["totals"]["benchmark_us"], run["totals"]["measured_us"]) == (1_865_000, 2_037_000)
    assert "bucket_cap_mb" in capsys.readouterr().out
    assert "1,013.7 MiB" in (tmp_path / "out/scaling.html").read_text()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("op,size,latency", "all_reduce,{size},{ms}"),
        ("op,size,latency", "all_reduce,{count},{ms}"),
        ("op,count,latency_us", "all_reduce,{count},{us}"),
        ("op;size(MB);benchmark latency (ms);network latency(ms)", "cnclAllReduce;{mib:.2f};{ms};1"),
        ("op,type,count,size(MB),latency (ms)", "cnclAllReduce,cnclFloat,{count},{mib:.0f},{ms}"),
    ],
)
def test_every_way_to_give_sizes_gives_the_same_total(tmp_path, header, row):
    benchmark = write_csv(tmp_path / "benchmark.csv", header, row)

    run = run_scaling(tmp_path, write_handbook_job(tmp_path / "traces"), "--benchmark", benchmark)

    assert run["totals"]["benchmark_us"] == 1_865_000


def test_microseconds_are_not_taken_for_milliseconds(tmp_path, capsys):
    arguments = [write_handbook_job(tmp_path / "traces"), "--benchmark"]
    arguments.append(write_csv(tmp_path / "benchmark.csv", "op,bytes,latency", "all_reduce,{size},{us}"))

    assert cli("scaling", *arguments, "--output-dir", tmp_path) == 2
    assert "--latency-unit" in capsys.readouterr().err
    assert run_scaling(tmp_path, *arguments, "--latency-unit", "us")["totals"]["benchmark_us"] == 1_865_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--batch", "8"], "both batch and single_batch"),
        (["--batch", "8", "--batch", "4", "--single-batch", "8"], "one for each of the 1 runs"),
        (["--target", "90"], "fraction"),
        (["--benchmark", "absent.csv"], "absent.csv cannot be read"),
    ],
)
def test_wrong_usage(tmp_path, capsys, arguments, message):
    assert cli("scaling", tmp_path, *arguments) == 2
    assert message in capsys.readouterr().err


def test_the_workflow_gives_the_commands_answer_and_follows_the_benchmark(tmp_path):
    traces, benchmark = write_handbook_job(tmp_path / "traces"), write_csv(tmp_path / "bench mark.csv")
    write_config(tmp_path, runs={"two": "traces"}, scaling={"my study": {"runs": "two", "benchmark": benchmark.name}})
    output = tmp_path / "results/scaling/my study/scaling.json"

    def run_workflow(**options):
        return snakemake(tmp_path, "--", "scaling/my study/scaling.json", **options)

    run_workflow()
    from_command = run_scaling(tmp_path, traces, "--benchmark", benchmark)
    assert json.loads(output.read_text())["runs"] == [{**from_command, "name": "two"}]

    benchmark.write_text(benchmark.read_text().replace(",23\n", ",24\n"))
    os.utime(benchmark, (1, 1))
    assert run_workflow().jobs == {"scaling": 1}
    assert json.loads(output.read_text())["runs"][0]["totals"]["benchmark_us"] == 1_866_000

    benchmark.write_text("nothing")
    refused = run_workflow(check=False)
    assert (refused.returncode != 0, refused.jobs) == (True, {})
    assert "neither nccl-tests output nor a CSV" in refused.stderr
