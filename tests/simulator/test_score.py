"""The scorer must not be easier to please than a user."""

import pytest

from benchmarks.faults.score import Outcome, targets

PLANTED = [{"ranks": [4, 5], "cause": "host"}]


def outcome(planted, *found, **fields):
    findings = [{"ranks": ranks, "cause": cause, "saving_us": 90.0} for ranks, cause in found]
    return Outcome("job", "real", "kind", "setting", planted, findings, **fields)


@pytest.mark.parametrize(
    ("found", "rank", "cause", "exact"),
    [
        ([([4, 5], "host")], True, True, True),
        ([([4], "host")], True, True, False),
        ([([4, 5], "device")], True, False, True),
        ([([3, 4, 5], "host")], False, False, False),
        ([([3], "host"), ([4, 5], "host")], False, False, False),
        ([([], "host")], False, False, False),
        ([], False, False, False),
    ],
)
def test_only_faulty_ranks_may_come_first(found, rank, cause, exact):
    scored = outcome(PLANTED, *found)

    assert (scored.right_rank, scored.right_cause, scored.exact) == (rank, cause, exact)


def test_a_crash_on_a_healthy_job_and_a_wrong_saving_miss_their_targets():
    close, far = (outcome(PLANTED, ([4], "host"), true_saving_us=saving_us) for saving_us in (100, 110))

    assert list(targets([close, outcome([])]).values()) == [True, True, True, True]
    assert list(targets([far, outcome([], failure="KeyError")]).values()) == [True, True, False, False]
