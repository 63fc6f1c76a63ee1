"""Solves all clocks together from the ends of matched collectives that synchronise their members."""

from collections import deque
from dataclasses import replace

import numpy as np

from time_chart_tool.analysis.comm.arrays import any_in, count_of, number, ordinals, quantile_by, sizes, split_by
from time_chart_tool.analysis.comm.clock import MAX_DRIFT, RESOLUTION_NS, Clocks
from time_chart_tool.analysis.grouping import max_by, min_by
from time_chart_tool.table import Array, Table

SWEEPS = 4
ANCHORS_PER_GROUP = 400
ANCHORS_FOR_SPREAD = 3
ANCHORS_FOR_DRIFT = 8
# Three median absolute deviations hold 95% of normal residuals, and outliers do not move them.
DEVIATIONS = 3


def solve_clocks(rows: Table, collective: Array, rough: Clocks) -> tuple[Clocks, Array]:
    """Returns the clocks to apply, and each offset as measured, before insignificant ones were left at zero."""
    clocks = replace(rough, offset_ns=rough.offset_ns.copy(), drift=rough.drift.copy(), island=rough.island.copy())
    anchors = _anchors(rows, collective)
    count = len(clocks.host)
    clocks.anchors = np.bincount(anchors["member"], minlength=count)
    centre_ns, span_ns = np.zeros(count), np.zeros(count)
    if len(anchors):
        centre_ns, span_ns = _polish(anchors, clocks)
    _rebase(clocks)
    measured_ns = clocks.offset_ns + np.rint(clocks.drift * centre_ns).astype(np.int64)
    _pool_hosts(anchors, clocks, centre_ns, span_ns)
    _drop_insignificant(clocks, centre_ns, span_ns)
    measured_ns = np.where(clocks.drift == 0, measured_ns, clocks.offset_ns)
    before_ns = clocks.offset_ns.copy()
    _link_by_messages(rows, collective, clocks)
    return clocks, measured_ns + clocks.offset_ns - before_ns


def uncertainty_ns(clocks: Clocks) -> Array:
    """Of each rank's offset from the lowest rank of its island."""
    root = clocks.island
    spread_ns = np.where(root == np.arange(len(root)), 0.0, np.hypot(clocks.spread_ns, clocks.spread_ns[root]))
    total: Array = spread_ns + clocks.link_ns
    return total


def _anchors(rows: Table, collective: Array) -> Table:
    """An even sample of each group's collectives, whose members all lie on one island."""
    island = rows["island"]
    split = any_in(collective, island != min_by(collective, island, count_of(collective))[collective])
    usable = np.flatnonzero(
        rows["synchronises"] & (sizes(collective) > 1) & ~any_in(collective, rows["suspect"]) & ~split
    )
    anchor = number(collective[usable])
    lane = max_by(anchor, rows["lane"][usable], count_of(anchor))
    # Multiples of the golden ratio do not fall in step with a repeating pattern of collectives.
    kept = ((ordinals(lane) * 0.6180339887) % 1 < ANCHORS_PER_GROUP / sizes(lane))[anchor]
    chosen = rows.select(["member", "start_ns", "end_ns", "dur_ns", "device_row"]).take(usable[kept])
    return chosen.assign(anchor=number(anchor[kept]))


def _residuals(anchors: Table, clocks: Clocks) -> tuple[Array, Array]:
    anchor = anchors["anchor"]
    end_ns = clocks.elapsed_ns(anchors["member"], anchors["end_ns"])
    after_ns = end_ns - min_by(anchor, end_ns, count_of(anchor))[anchor]
    return end_ns.astype(np.float64), after_ns - quantile_by(anchor, after_ns, count_of(anchor))[anchor]


def _polish(anchors: Table, clocks: Clocks) -> tuple[Array, Array]:
    """Median polish: each end's residual is from its collective's median, and each clock takes out its own."""
    member, count = anchors["member"], len(clocks.host)
    time_ns, residual_ns = _residuals(anchors, clocks)
    centre_ns = quantile_by(member, time_ns, count)
    span_ns = quantile_by(member, time_ns, count, 1) - quantile_by(member, time_ns, count, 0)
    from_centre_ns = time_ns - centre_ns[member]
    half = 2 * member + (from_centre_ns > 0)
    lever_ns = np.diff(quantile_by(half, from_centre_ns, 2 * count).reshape(-1, 2))[:, 0]
    for _ in range(SWEEPS):
        rise_ns = np.diff(quantile_by(half, residual_ns, 2 * count).reshape(-1, 2))[:, 0]
        drift = np.where(clocks.anchors >= ANCHORS_FOR_DRIFT, rise_ns / np.maximum(lever_ns, 1), 0)
        drift[np.abs(drift) > MAX_DRIFT] = 0
        ahead_ns = quantile_by(member, residual_ns - drift[member] * from_centre_ns, count)
        clocks.adjust(np.arange(count), ahead_ns - drift * centre_ns, drift)
        residual_ns = _residuals(anchors, clocks)[1]
    clocks.spread_ns = _spreads(anchors, residual_ns, clocks.anchors)
    return centre_ns, span_ns


def _spreads(anchors: Table, residual_ns: Array, counts: Array) -> Array:
    member, anchor, count = anchors["member"], anchors["anchor"], len(counts)
    # A member is a part of its own median, which hides its error most in a small group.
    members = sizes(anchor)
    error_ns = np.abs(residual_ns) * np.where(members == 2, np.sqrt(2), members / (members - 1))
    spread_ns = DEVIATIONS * quantile_by(member, error_ns, count)
    spread_ns = np.where(
        counts < ANCHORS_FOR_DRIFT, np.maximum(spread_ns, quantile_by(member, error_ns, count, 1)), spread_ns
    )
    spread_ns = np.maximum(spread_ns, np.median(spread_ns[counts > 0]))
    # One or two anchors fit any offset. All that is known then is that ends differ by less than the transfer.
    transfer_ns = quantile_by(member, min_by(anchor, anchors["dur_ns"], count_of(anchor))[anchor], count, 0)
    spread_ns = np.where(counts < ANCHORS_FOR_SPREAD, np.maximum(spread_ns, transfer_ns / 2), spread_ns)
    spreads: Array = np.maximum(spread_ns, RESOLUTION_NS)
    return spreads


def _rebase(clocks: Clocks) -> None:
    """Make the lowest rank of each island its standard."""
    root = clocks.island
    clocks.drift = (1 + clocks.drift) / (1 + clocks.drift[root]) - 1
    root_ns = clocks.offset_ns[root]
    clocks.offset_ns = clocks.offset_ns - root_ns - np.rint(clocks.drift * root_ns).astype(np.int64)


def _pool_hosts(anchors: Table, clocks: Clocks, centre_ns: Array, span_ns: Array) -> None:
    """Ranks on one host read one clock, so they share their median offset unless the data says otherwise."""
    count = len(clocks.host)
    host = number(clocks.island, np.where(clocks.host >= 0, clocks.host, -1 - np.arange(count)))
    measured = (clocks.anchors > 0) | ~any_in(host, clocks.anchors > 0)
    base_ns = min_by(host[measured], clocks.offset_ns[measured], count)[host]
    middle_ns = quantile_by(host[measured], centre_ns[measured], count)[host]
    own_ns = clocks.offset_ns - base_ns + clocks.drift * middle_ns
    drift = quantile_by(host[measured], clocks.drift[measured], count)[host]
    pooled_ns = quantile_by(host[measured], own_ns[measured], count)[host]
    pooled = replace(clocks, offset_ns=base_ns + np.rint(pooled_ns - drift * middle_ns).astype(np.int64), drift=drift)

    error_ns = np.abs(own_ns - pooled_ns) + np.abs(clocks.drift - drift) * span_ns / 2
    # A rank that was placed by its host alone stays with it; one that the search placed keeps its place.
    joins = error_ns <= np.sqrt(2) * clocks.spread_ns
    if len(anchors) and (anchors["device_row"] < 0).all():
        # Host spans end when their thread is next scheduled, which is biased. Only an impossible order counts.
        joins |= ~any_in(host, _impossible_share(anchors, pooled, host) > 0.02) & measured
        clocks.spread_ns = np.where(joins, np.maximum(clocks.spread_ns, error_ns), clocks.spread_ns)
    clocks.offset_ns = np.where(joins, pooled.offset_ns, clocks.offset_ns)
    clocks.drift = np.where(joins, drift, clocks.drift)
    # The standard moves with its host, and takes the island along.
    _rebase(clocks)


def _impossible_share(anchors: Table, clocks: Clocks, host: Array) -> Array:
    """For each rank, the share of its anchors that it ends before a rank of its host starts."""
    member = anchors["member"]
    local = number(anchors["anchor"], host[member])
    last_start_ns = max_by(local, clocks.elapsed_ns(member, anchors["start_ns"]), count_of(local))[local]
    early = clocks.elapsed_ns(member, anchors["end_ns"]) < last_start_ns - 2 * RESOLUTION_NS
    share: Array = np.bincount(member, early, len(host)) / np.maximum(clocks.anchors, 1)
    return share


def _drop_insignificant(clocks: Clocks, centre_ns: Array, span_ns: Array) -> None:
    """Leave a clock as it is within its uncertainty. Ranks that share a clock decide together."""
    shared = number(clocks.island, clocks.offset_ns, clocks.host)
    limit_ns, centre_ns, span_ns = (
        quantile_by(shared, values, count_of(shared), share)[shared]
        for values, share in ((uncertainty_ns(clocks), 1), (centre_ns, 0.5), (span_ns, 1))
    )
    steady = np.abs(clocks.drift) * span_ns <= limit_ns
    clocks.offset_ns += np.rint(np.where(steady, clocks.drift * centre_ns, 0)).astype(np.int64)
    clocks.drift[steady] = 0
    clocks.offset_ns[steady & (np.abs(clocks.offset_ns) <= limit_ns)] = 0


def _link_by_messages(rows: Table, collective: Array, clocks: Clocks) -> None:
    """Tie islands that exchange messages both ways: nothing is received before it is sent, which bounds the offset."""
    messages = _messages_between_islands(rows, collective, clocks)
    routes: dict[int, dict[int, Array]] = {}
    for part in split_by(number(messages["source"], messages["target"])):
        routes.setdefault(int(messages["source"][part[0]]), {})[int(messages["target"][part[0]])] = part
    members = {int(clocks.island[part[0]]): part for part in split_by(number(clocks.island))} if routes else {}
    reached: set[int] = set()
    for root in sorted(routes):
        queue = deque([] if root in reached else [root])
        reached.add(root)
        while queue:
            known = queue.popleft()
            for other, outward in routes.get(known, {}).items():
                if other not in reached and known in routes.get(other, {}):
                    _tie(messages.take(outward), messages.take(routes[other][known]), members[other], clocks)
                    clocks.link_ns[members[other]] += clocks.link_ns[known]
                    clocks.island[members[other]] = root
                    reached.add(other)
                    queue.append(other)


def _messages_between_islands(rows: Table, collective: Array, clocks: Clocks) -> Table:
    kind, member = rows.text("kind"), rows["member"]
    receives = np.flatnonzero(kind.isin("recv") & ~rows["suspect"])
    sender = max_by(collective, np.where(kind.isin("send"), np.arange(len(rows)), -1), count_of(collective))
    sends = sender[collective[receives]]
    crossing = (sends >= 0) & (clocks.island[member[sends]] != clocks.island[member[receives]])
    sends, receives = sends[crossing], receives[crossing]
    return Table(
        {
            "sender": member[sends],
            "receiver": member[receives],
            "source": clocks.island[member[sends]],
            "target": clocks.island[member[receives]],
            "sent_ns": rows["start_ns"][sends],
            "received_ns": rows["end_ns"][receives],
        }
    )


def _tie(outward: Table, inward: Table, members: Array, clocks: Clocks) -> None:
    """Move `members`, who receive `outward` and send `inward`, to the middle of what the messages allow."""

    def flights(messages: Table) -> tuple[Array, Array]:
        sent_ns = clocks.elapsed_ns(messages["sender"], messages["sent_ns"])
        return sent_ns, clocks.elapsed_ns(messages["receiver"], messages["received_ns"]) - sent_ns

    def fastest(flight_ns: Array) -> int:
        # Not the very fastest, which could be a pair that lost events have shifted.
        return int(np.sort(flight_ns)[len(flight_ns) // 10])

    (out_time_ns, out_ns), (in_time_ns, in_ns) = flights(outward), flights(inward)
    high_ns, low_ns = fastest(out_ns), -fastest(in_ns)
    ahead_ns, drift = (high_ns + low_ns) // 2, 0.0
    out_ns, in_ns, in_time_ns = out_ns - ahead_ns, in_ns + ahead_ns, in_time_ns - ahead_ns
    middle_ns = np.median(out_time_ns)
    halves = [(out_time_ns <= middle_ns, in_time_ns <= middle_ns), (out_time_ns > middle_ns, in_time_ns > middle_ns)]
    if min(mask.sum() for half in halves for mask in half) >= ANCHORS_FOR_DRIFT:
        early_ns, late_ns = ((fastest(out_ns[out]) - fastest(in_ns[back])) / 2 for out, back in halves)
        slope = (late_ns - early_ns) / max(np.ptp(out_time_ns) / 2, 1)
        high, low = fastest(out_ns - slope * out_time_ns), -fastest(in_ns + slope * in_time_ns)
        if abs(slope) < MAX_DRIFT and 2 * abs(late_ns - early_ns) > abs(high - low) / 2:
            high_ns, low_ns, drift = ahead_ns + high, ahead_ns + low, slope
    clocks.link_ns[members] += abs(high_ns - low_ns) / 2
    if drift or not low_ns <= 0 <= high_ns:
        clocks.offset_ns[members] += (high_ns + low_ns) // 2
        clocks.drift[members] += drift
