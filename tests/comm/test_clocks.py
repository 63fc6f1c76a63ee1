import gzip
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.comm.jobs import HOUR, MS, US, S, calibrated, planted
from tests.support.paths import MLU, SHARED, TRACES, needs_real_traces
from tests.support.reading import column, read
from time_chart_tool.api import diagnose

YEARS_NS = 10 * 8766 * HOUR


@given(offset_ns=st.integers(-YEARS_NS, YEARS_NS))
def test_an_offset_of_years_is_exact_to_the_nanosecond(offset_ns):
    job = planted(per_step=12, end_noise_us=0)
    expected = job.calibrate().collectives

    calibration = job.shifted({1: offset_ns}).calibrate()

    if abs(offset_ns) > calibration.clocks["uncertainty_ns"][1]:
        assert calibration.clocks["offset_ns"].tolist() == [0, offset_ns, 0, 0]
        assert calibration.collectives["start_ns"].tolist() == expected["start_ns"].tolist()
    else:
        assert calibration.clocks["offset_ns"].tolist() == [0] * 4
    assert int(calibration.collectives["dur_ns"].sum()) == sum(job.rows["dur_ns"].tolist())


def test_drift_is_recovered_on_a_long_job():
    job = planted(steps=200, per_step=5, gap_us=100_000, end_noise_us=3).shifted({2: -3 * S}, {2: 50, 3: -50})

    calibration = job.calibrate()

    assert calibration.clocks["drift_ppm"].tolist() == pytest.approx([0, 0, 50, -50], abs=0.1)
    assert job.score(calibration) == (0, 1)
    assert calibration.collectives["wait_ns"].max() < 70 * US


def test_ranks_that_share_no_group_are_related_through_the_others():
    offsets_ns = {1: 2 * MS, 2: -40 * MS, 3: 9 * S}

    clocks = planted(((0, 1), (1, 2), (2, 3)), per_step=30).shifted(offsets_ns).calibrate().clocks

    assert clocks["offset_ns"].tolist() == pytest.approx([0, *offsets_ns.values()], abs=10 * US)
    assert (np.diff(clocks["uncertainty_ns"]) > 0).all()


def test_ranks_that_nothing_ties_are_said_to_be_unrelated():
    calibration = planted(((0, 1), (2, 3)), per_step=20).shifted({2: S, 3: S}).calibrate()

    assert calibration.clocks["related"].tolist() == [True, True, False, False]
    assert "ranks 2,3 cannot be related" in calibration.notes[-1]


def test_a_shared_host_ties_them():
    calibration = planted(((0, 1), (2, 3)), per_step=20, hosts="abbc").shifted({1: S, 2: S}).calibrate()

    assert calibration.clocks["offset_ns"].tolist() == pytest.approx([0, S, S, 0], abs=10 * US)


def test_the_uncertainty_is_the_spread_of_the_ends_and_nothing_within_it_is_corrected():
    few, many = (
        planted(per_step=count, transfer_us=2000, end_noise_us=100).shifted({1: 30 * US}).calibrate().clocks
        for count in (30, 400)
    )

    assert not many["offset_ns"].any()
    assert many["uncertainty_ns"][1] == pytest.approx(few["uncertainty_ns"][1], rel=0.5)
    assert many["uncertainty_ns"][1] > 100 * US


def test_a_late_rank_is_not_taken_for_a_late_clock():
    calibration = planted(late={2: 700}).calibrate()

    assert not calibration.clocks["offset_ns"].any()
    assert set(calibration.collectives["last_rank"].tolist()) == {2}


def grown(folder, *shifts):
    """The MLU job on four hosts of two cards."""
    options = ["--ranks-per-host", "2", *(f"--shift={shift}" for shift in shifts)]
    subprocess.run(
        [sys.executable, SHARED / "tools/grow_job.py", folder, *sorted(MLU.glob("*/*")), *options], check=True
    )
    return folder


@needs_real_traces
def test_shifted_hosts_come_back_and_change_no_conclusion(tmp_path):
    shifts_us = [0, 50_000, -3_000_000, 5000 * 3600 * 10**6]
    plain, shifted = grown(tmp_path / "a"), grown(tmp_path / "b", *(f"{n}={us}" for n, us in enumerate(shifts_us)))

    before, after = diagnose(plain).summary, diagnose(shifted).summary

    assert [rank.clock_offset_us for rank in after.ranks] == pytest.approx(np.repeat(shifts_us, 2), abs=10, rel=0)
    assert [(each.ranks, each.cause) for each in after.stragglers] == [([1], "host")]
    assert after.stragglers[0].lost_us == pytest.approx(before.stragglers[0].lost_us, abs=20)
    rows = [calibrated(folder).collectives for folder in (plain, shifted)]
    assert rows[0]["last_rank"].tolist() == rows[1]["last_rank"].tolist()
    assert rows[1]["wait_ns"] == pytest.approx(rows[0]["wait_ns"], abs=10 * US)


@needs_real_traces
@pytest.mark.parametrize("hours", [0, 300, 5000, -300])
def test_viztracer_torch_events_are_realigned(tmp_path, hours):
    text = gzip.decompress((TRACES / "single/viztracer-log-torch.json.gz").read_bytes())
    trace = json.loads(text, parse_float=Decimal)
    for event in trace["traceEvents"]:
        if "ts" in event and event.get("cat") != "FEE":
            event["ts"] = str(event["ts"] + hours * 3600 * 10**6)

    clean, moved = read(tmp_path / "a.json", text), read(tmp_path / "b.json", json.dumps(trace, default=str))

    starts_ns = [sorted(column(each, "host", "start_ns")) for each in (clean, moved)]
    assert np.abs(np.subtract(*starts_ns)).max() <= (MS if hours else 0)
    assert any("realigned" in note for note in moved.info.notes) == bool(hours)
