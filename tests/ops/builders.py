"""Small traces with known times, and ways to read what the commands wrote."""

import json
from itertools import count

from tests.support.traces import kernel, launch, op, span, step, write_trace

_correlations = count(1)


def inputs(dims=None, types=None):
    return {key: value for key, value in (("Input Dims", dims), ("Input type", types)) if value is not None}


def launching(name, ts, kernels, dims=None, types=None, tid=1, dur=20, delay=5, args=None):
    """An op that launches kernels, given as a duration or as (name, duration) pairs."""
    events = [op(name, ts, dur, tid, inputs(dims, types) | (args or {}))]
    start = ts + delay
    for index, (kernel_name, kernel_dur) in enumerate(
        kernels if isinstance(kernels, list) else [(f"k_{name}", kernels)]
    ):
        correlation = next(_correlations)
        events += [
            launch(correlation, ts + 1 + 2 * index, tid=tid),
            kernel(kernel_name, start, kernel_dur, correlation),
        ]
        start += kernel_dur
    return events


def frame(name, ts, dur, tid=1):
    return span("python_function", name, ts, dur, tid=tid)


def write_steps(path, steps, rank=None, step_us=20_000, **header):
    """Write a step for each dict of op name to the arguments of `launching`, or to its kernels alone."""
    events = []
    for number, ops in enumerate(steps):
        ts = 1000 + number * step_us
        events.append(step(number, ts, step_us))
        for index, (name, work) in enumerate(ops.items()):
            events += launching(name.partition("#")[0], ts + 10 + index * 2000, **as_keywords(work))
    return write_trace(path, events, rank, **header)


def as_keywords(work):
    return work if isinstance(work, dict) else {"kernels": work}


def by_key(frame, *columns, key="op_name"):
    """Map each row's key to one column's value, or to a tuple of several."""
    values = frame[columns[0]] if len(columns) == 1 else zip(*(frame[column] for column in columns), strict=True)
    return dict(zip(frame[key], values, strict=True))


def written_rows(folder):
    (path,) = folder.glob("*.json")
    return json.loads(path.read_text())
