"""Jobs that are built apart from the simulator: each kernel waits for the collective before it."""

import random
from itertools import count

import pytest

from tests.support.traces import kernel, launch, op, span, step, write_trace
from time_chart_tool.api import InputOptions, compare, diagnose

ONE_WORKER = InputOptions(max_workers=1)
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def write_job(folder, groups=((0, 1, 2, 3),), steps=6, gap_us=0, named=True, stall_us=None, slow=None, transfer=None):
    """Write three layers a step, and return how long that takes. Faults are by rank, and `transfer` is by step."""
    ranks, draw, links = [rank for group in groups for rank in group], random.Random(0), count(1)
    events, host, device = {rank: [] for rank in ranks}, dict.fromkeys(ranks, 1e6), dict.fromkeys(ranks, 1e6)

    def issue(rank, name):
        link = next(links)
        events[rank] += [op(name, host[rank], 30), launch(link, host[rank] + 10, 10)]
        host[rank] += 40
        return link, max(host[rank] - 15, device[rank] + 1)

    for number in range(steps):
        begin = dict(host)
        for rank in ranks:
            events[rank].append(span("user_annotation", LOADER, host[rank] + 1, 100 + (stall_us or {}).get(rank, 0)))
            host[rank] += 105 + (stall_us or {}).get(rank, 0)
        for group in groups * 3:
            for rank in group:
                host[rank] += gap_us
                link, start = issue(rank, "aten::mm")
                device[rank] = start + 2000 * (slow or {}).get(rank, 1) * draw.gauss(1, 0.005)
                events[rank].append(kernel("gemm", start, device[rank] - start, link))
            arrivals = {rank: issue(rank, "nccl:all_reduce") for rank in group}
            end = max(start for _, start in arrivals.values()) + 500 * (transfer or {}).get(number, 1)
            args = {"Collective name": "allreduce", "In msg nelems": 10**6, "dtype": "Float", "Group size": len(group)}
            args |= {"Process Group Name": str(group[0]), "Process Group Ranks": str([*group])}
            for rank, (link, start) in arrivals.items():
                events[rank].append(kernel("ncclDevKernel_AllReduce", start, end - start, link, 20, named and args))
                device[rank] = end
        for rank in ranks:
            events[rank].append(launch(0, host[rank], device[rank] + 5 - host[rank], name="cudaDeviceSynchronize"))
            host[rank] = device[rank] + 10
            events[rank].append(step(number, begin[rank], host[rank] - begin[rank]))
    for rank in ranks:
        write_trace(folder / f"rank{rank}.json", events[rank], rank, len(ranks))
    return max(host.values()) - 1e6


def planted(folder, faults, **job):
    """The diagnosis, and the time that the faults really cost."""
    lost_us = write_job(folder / "faulty", **job, **faults) - write_job(folder / "healthy", **job)
    return diagnose(folder / "faulty", input_options=ONE_WORKER).summary, lost_us


def named(summary):
    return sorted((each.ranks, each.cause) for each in summary.stragglers)


def test_the_usual_gaps_of_the_one_rank_that_never_waits_are_no_part_of_its_fault(tmp_path):
    summary, lost_us = planted(tmp_path, {"stall_us": {1: 8000}}, gap_us=5000)
    assert named(summary) == [([1], "data_loading")]
    assert summary.stragglers[0].lost_us == pytest.approx(lost_us, rel=0.1)


def test_a_lag_between_unnamed_groups_is_no_clock_offset(tmp_path):
    summary, _ = planted(tmp_path, {"stall_us": {2: 5000}}, groups=((0, 1), (2, 3)), named=False)
    assert [rank.clock_offset_us for rank in summary.ranks[:2]] == [0, 0]
    assert named(summary) == [([2], "data_loading")]


def test_a_network_that_is_slow_in_most_steps_is_found(tmp_path):
    summary, lost_us = planted(tmp_path, {"transfer": dict.fromkeys((0, 1, 3, 4, 5), 8)})
    assert [each.cause for each in summary.stragglers] == ["network"]
    assert summary.stragglers[0].lost_us == pytest.approx(lost_us, rel=0.1)
    assert summary.measured_us - summary.ideal_us == pytest.approx(lost_us, rel=0.1)


def test_one_rank_can_have_two_faults(tmp_path):
    summary, _ = planted(tmp_path, {"stall_us": {1: 5000}, "slow": {1: 1.5}})
    assert named(summary) == [([1], "data_loading"), ([1], "device")]
    assert sorted(each.lost_us / 6 for each in summary.stragglers) == pytest.approx([3000, 5000], rel=0.1)


def test_waiting_for_a_rank_without_a_trace_is_not_called_transfer(tmp_path):
    for label in "ab":
        write_job(tmp_path / label, stall_us={3: 5000})
    labels = {label: tmp_path / label for label in "ab"}
    assert compare(labels)["b_wait_per_step_us"].sum() == pytest.approx(3750, rel=0.05)
    (tmp_path / "b/rank3.json").unlink()
    assert "b_wait_per_step_us" not in compare(labels)
