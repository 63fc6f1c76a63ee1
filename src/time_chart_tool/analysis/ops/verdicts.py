"""The verdict on each row of one label against the first, and the order of the rows."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from time_chart_tool.analysis.ops.noise import Change, Floors, Times, estimate_change, q_values
from time_chart_tool.analysis.ops.sides import Side
from time_chart_tool.config.comparison import CompareOptions, Measure
from time_chart_tool.table import Array, Table, Text

VERDICTS = ("same", "slower", "faster", "added", "removed", "insufficient_data")
SAME, SLOWER, FASTER, ADDED, REMOVED, INSUFFICIENT = range(6)
CHANGE_FIELDS = {"dtype": "dtype", "shape": "shape", "kernel_name": "kernel"}

# The least and the most that healthy runs are taken to differ by. Kernels repeat closely; whatever shares a CPU, a
# bus or a network does not.
FLOORS: dict[str, tuple[float, float]] = {
    "kernel": (0.005, 0.03),
    "comm": (0.05, 0.25),
    "copy": (0.05, 0.25),
    "host": (0.08, 0.25),
    "device step": (0.01, 0.02),
    "host step": (0.05, 0.1),
}
# A change that chance could explain is not called `same` if it is this large a part of the row, and of the table.
_DOUBTFUL_RATIO = 1.5
_DOUBTFUL_SHARE = 0.05


def judge_rows(before: Side, after: Side, rows: Array, measure: Measure, options: CompareOptions) -> Table:
    """Judge some rows. `tier`, `impact_us`, `family` and `place` are for `impact_order`."""
    times = [Times(side.work_by_sample_us(measure, rows), side.source.samples["run"]) for side in (before, after)]
    is_comm = (before.column(measure, "comm_count") + after.column(measure, "comm_count"))[rows] > 0
    bounds = np.where(is_comm[:, None], np.maximum(FLOORS["comm"], FLOORS[measure]), FLOORS[measure])
    change = estimate_change(times[0], times[1], _floors(bounds, options))
    before_us, after_us = times[0].mean_us, times[1].mean_us

    seen = [side.per_step(measure, "count")[rows] > 0 for side in (before, after)]
    recurs = np.maximum(*((each.values_us > 0).sum(axis=1) for each in times)) > 1
    has_no_time = (before_us == 0) & (after_us == 0)
    q_value = q_values(np.where(seen[0] & seen[1] & (recurs | has_no_time), change.p_value, np.nan))
    verdict = _verdicts(before_us, after_us, q_value, options)
    verdict[seen[1] & ~seen[0]], verdict[seen[0] & ~seen[1]] = ADDED, REMOVED
    verdict[(before.column(measure, "count") + after.column(measure, "count"))[rows] == 0] = SAME
    if not (before.source.is_whole and after.source.is_whole):
        verdict[:] = INSUFFICIENT

    changed, family = _replacements(before, after, rows, verdict, measure, options)
    impact_us = np.abs(np.bincount(family, _impacts_us(before, after, rows, verdict, change, measure), len(rows)))[
        family
    ]
    is_found = np.isin(verdict, (SLOWER, FASTER, ADDED, REMOVED)) & ~np.isnan(change.p_value)
    is_found &= impact_us >= options.min_share * before_us.sum()
    share = np.divide(change.change_us, before_us, out=np.full(len(rows), np.nan), where=before_us > 0)
    return Table(
        {
            "verdict": Text(verdict, VERDICTS),
            "baseline_us": before_us,
            "value_us": after_us,
            "change_us": change.change_us,
            "change_percent": 100 * share,
            "change_share": share,
            "low_us": change.low_us,
            "high_us": change.high_us,
            "q_value": q_value,
            "changed": changed,
            "floor": change.floor,
            "tier": np.where(is_found, 0, np.where(verdict == SAME, 2, 1)),
            "impact_us": impact_us,
            "family": family,
            "place": verdict != REMOVED,
        }
    )


def judge_step_time(before: Times, after: Times, on_device: bool, options: CompareOptions) -> tuple[str, Change]:
    bounds = np.array([FLOORS["device step" if on_device else "host step"]])
    change = estimate_change(before, after, _floors(bounds, options))
    return VERDICTS[_verdicts(before.mean_us, after.mean_us, change.p_value, options)[0]], change


def impact_order(judged: list[Table]) -> Array:
    """Rows shown to differ, then open cases, then the rest; each by its largest change under any label."""
    stacked = {name: np.stack([each[name] for each in judged]) for name in ("tier", "impact_us", "family", "place")}
    best = np.lexsort((-stacked["impact_us"], stacked["tier"]), axis=0)[0]
    tier, impact_us, family, place = (column[best, np.arange(len(best))] for column in stacked.values())
    return np.lexsort((place, family, -impact_us, tier))


def _floors(bounds: Array, options: CompareOptions) -> Floors:
    chosen = bounds if options.noise_floor is None else np.full(bounds.shape, options.noise_floor)
    return Floors(chosen[:, 0], chosen[:, 1])


def _verdicts(before_us: Array, after_us: Array, q_value: Array, options: CompareOptions) -> Array:
    size_us, table_us = np.abs(after_us - before_us), before_us.sum()
    matters = (size_us > 0) & (size_us >= np.maximum(options.min_effect * before_us, options.min_share * table_us))
    is_large = np.maximum(before_us, after_us) > _DOUBTFUL_RATIO * np.minimum(before_us, after_us)
    is_large &= size_us > _DOUBTFUL_SHARE * table_us
    is_shown = matters & (q_value <= options.false_discovery_rate)
    return np.select(
        [is_shown & (after_us > before_us), is_shown, np.isnan(q_value) | (matters & is_large)],
        [SLOWER, FASTER, INSUFFICIENT],
        SAME,
    ).astype(np.int32)


def _impacts_us(before: Side, after: Side, rows: Array, verdict: Array, change: Change, measure: Measure) -> Array:
    """The changes, except that a new or lost host op answers for the new or lost ops that it calls."""
    impacts_us = change.change_us.copy()
    if measure == "host":
        for side, kind in ((before, REMOVED), (after, ADDED)):
            of_kind = verdict == kind
            inclusive_ns, self_ns = (side.column("host", name)[rows[of_kind]] for name in ("inclusive_ns", "total_ns"))
            own_us = impacts_us[of_kind]
            with_callees_us = np.minimum(np.abs(own_us) * inclusive_ns / np.maximum(self_ns, 1), abs(own_us.sum()))
            # The first term keeps a caller ahead of its callees when both reach the cap.
            impacts_us[of_kind] = np.sign(own_us) * (with_callees_us + 1e-15 * inclusive_ns)
    return impacts_us


def _replacements(
    before: Side, after: Side, rows: Array, verdict: Array, measure: Measure, options: CompareOptions
) -> tuple[Text, Array]:
    """Say what else changed in each row, and put removed rows in a family with the added rows that replace them."""
    changed, family = [""] * len(rows), np.arange(len(rows))
    fields = dict.fromkeys(["name", *CHANGE_FIELDS, *options.aggregation])
    old, new = ({field: side.values(field, measure) for field in fields} for side in (before, after))
    for position, row in enumerate(rows.tolist()):
        differing = (f for f in CHANGE_FIELDS if old[f][row] and new[f][row] and old[f][row] != new[f][row])
        changed[position] = ", ".join(CHANGE_FIELDS[field] for field in differing)

    unpaired = set(np.flatnonzero(np.isin(verdict, (ADDED, REMOVED))).tolist())
    loose = [field for field in CHANGE_FIELDS if field in options.aggregation]
    for differing_keys in (each for count in range(len(loose)) for each in combinations(loose, count + 1)):
        kept = [field for field in dict.fromkeys(["name", *options.aggregation]) if field not in differing_keys]
        alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for position in sorted(unpaired):
            values = new if verdict[position] == ADDED else old
            if all(values[field][rows[position]] for field in differing_keys):
                alike[tuple(values[field][rows[position]] for field in kept)].append(position)
        for members in alike.values():
            if len(set(verdict[members])) == 2:
                family[members] = members[0]
                unpaired.difference_update(members)
                for position in members:
                    changed[position] = ", ".join(CHANGE_FIELDS[field] for field in differing_keys)
    return Text.of(changed), family
