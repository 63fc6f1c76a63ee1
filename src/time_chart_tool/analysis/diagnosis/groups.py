"""Order statistics and identities for groups of rows."""

import hashlib
from functools import lru_cache

import numpy as np

from time_chart_tool.analysis.stacks import stable_name
from time_chart_tool.table import Array, Text

_MIXER = np.int64(0x2545F4914F6CDD1D)


def quantile_by(groups: Array, values: Array, count: int, share: float = 0.5) -> Array:
    """For each group, the highest of its values that is at or below the quantile; 0 for an empty group."""
    sizes = np.bincount(groups, minlength=count)
    ordered = np.append(values[np.lexsort((values, groups))], values.dtype.type(0))
    rows = np.cumsum(sizes) - sizes + ((sizes - 1) * share).astype(np.int64)
    quantiles: Array = ordered[np.where(sizes > 0, rows, -1)]
    return quantiles


def occurrences(keys: Array) -> Array:
    """For each row, how many earlier rows have its key."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    counts = np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return counts


def numbered(keys: Array) -> tuple[Array, int]:
    """Number the distinct keys from 0; also return their count."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    return numbers, len(distinct)


def text_ids(text: Text) -> Array:
    """A 64-bit id for each row's text, which is the same in every process."""
    return np.array([_text_id(value) for value in text.values], np.int64)[text.codes]


def joint_ids(first: Array, *others: Array) -> Array:
    """One 64-bit id for each combination of values."""
    ids = first.astype(np.int64)
    for other in others:
        ids = (ids ^ (ids >> 29)) * _MIXER + other
    return ids


def largest_by(groups: Array, values: Array, limit: int) -> Array:
    """The rows of the `limit` largest values of each group, largest first."""
    order = np.argsort(-values, kind="stable")
    return order[occurrences(groups[order]) < limit]


@lru_cache(maxsize=65_536)
def _text_id(value: str) -> int:
    return int.from_bytes(hashlib.blake2b(stable_name(value).encode(), digest_size=8).digest(), signed=True)
