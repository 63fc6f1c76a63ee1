"""Order statistics for groups of rows. Groups are numbered from 0, as `analysis.grouping` numbers them."""

import numpy as np

from time_chart_tool.analysis.grouping import group_rows
from time_chart_tool.table import Array, Table


def number(*keys: Array) -> Array:
    """Number the distinct combinations of some integer columns."""
    table = Table({str(index): key for index, key in enumerate(keys)})
    return group_rows(table, list(table.columns))[0]


def count_of(groups: Array) -> int:
    return int(groups.max(initial=-1)) + 1


def sizes(groups: Array) -> Array:
    """For each row, how many rows its group has."""
    return np.bincount(groups)[groups]


def any_in(groups: Array, flags: Array) -> Array:
    """For each row, whether any row of its group is flagged."""
    found = np.zeros(count_of(groups), bool)
    found[groups[flags]] = True
    flagged: Array = found[groups]
    return flagged


def share_in(groups: Array, flags: Array) -> Array:
    """For each row, the share of its group's rows that are flagged."""
    share: Array = np.bincount(groups, flags)[groups] / sizes(groups)
    return share


def ordinals(groups: Array) -> Array:
    """For each row, how many rows of its group come before it."""
    order = np.argsort(groups, kind="stable")
    counts = np.bincount(groups)
    position = np.empty(len(groups), np.int64)
    position[order] = np.arange(len(groups)) - np.repeat(np.cumsum(counts) - counts, counts)
    return position


def sort_within(groups: Array, values: Array, count: int) -> tuple[Array, Array, Array]:
    """Order rows by group, then value, then row. Also returns where each group starts, and its size."""
    counts = np.bincount(groups, minlength=count)
    return np.lexsort((values, groups)), np.cumsum(counts) - counts, counts


def quantile_by(groups: Array, values: Array, count: int, share: float = 0.5) -> Array:
    """An interpolated quantile of each group, the median by default; 0 for a group with no rows."""
    order, first, counts = sort_within(groups, values, count)
    ordered = np.append(values[order], 0)
    place = np.maximum(counts - 1, 0) * share
    below, above = (ordered[first + bound(place).astype(np.int64)] for bound in (np.floor, np.ceil))
    return np.where(counts > 0, below + (above - below) * (place % 1), 0.0)


def median(values: Array) -> float:
    """As `np.median`, which costs ten times as much on a few values."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def split_by(groups: Array) -> list[Array]:
    """The rows of each group, in their order."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups)))[:-1]


def keyed(groups: Array, times: Array) -> Array:
    """Pack groups and times as complex numbers, which numpy sorts and searches by group, then time."""
    packed = np.empty(np.shape(times), np.complex128)
    packed.real, packed.imag = groups, times
    return packed


def nearest_in(sorted_keys: Array, queries: Array) -> Array:
    """For each `keyed` query, the position of the nearest time in its group, or -1."""
    after = np.searchsorted(sorted_keys, queries)
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(sorted_keys) - 1)
    gap_before, gap_after = (distance(sorted_keys[side], queries) for side in (before, after))
    return np.where(np.minimum(gap_before, gap_after) == np.inf, -1, np.where(gap_before <= gap_after, before, after))


def distance(keys: Array, others: Array) -> Array:
    """The time between `keyed` values; infinite across groups."""
    return np.where(keys.real == others.real, np.abs(keys.imag - others.imag), np.inf)
