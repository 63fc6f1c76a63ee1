"""Tiny Kineto traces. Times are microseconds."""

import json


def span(cat, name, ts, dur, pid=1, tid=1, args=None):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args or {}}


def op(name, ts, dur, tid=1, args=None):
    return span("cpu_op", name, ts, dur, tid=tid, args=args)


def step(number, ts, dur):
    return span("user_annotation", f"ProfilerStep#{number}", ts, dur)


def launch(correlation, ts, dur=1, tid=1, name="cudaLaunchKernel"):
    return span("cuda_runtime", name, ts, dur, tid=tid, args={"correlation": correlation})


def kernel(name, ts, dur, correlation=0, stream=7, args=None):
    return span("kernel", name, ts, dur, 0, stream, {"correlation": correlation, "stream": stream, **(args or {})})


def trace_text(events, rank=None, world_size=None, **header):
    if rank is not None:
        header["distributedInfo"] = {"rank": rank, **({"world_size": world_size} if world_size else {})}
    return json.dumps({"schemaVersion": 1, **header, "traceEvents": events})


def write_trace(path, events, rank=None, world_size=None, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(trace_text(events, rank, world_size, **header))
    return path
