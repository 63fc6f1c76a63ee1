"""Record a real multi-rank PyTorch job, with or without a planted fault.

The job is DistributedDataParallel over gloo on the loopback interface, fed by a
real DataLoader. It needs Linux, ``torch`` and, for ``--source webdataset``, ``webdataset``.

    python examples/record.py --example examples/traces
    python examples/record.py my_job --ranks 2 --fault gil --rank 1 --size 2

Each rank writes ``rankN.json.gz``. What was planted, and each step's wall time as
the job itself measured it, goes to ``my_job.truth.json`` beside the folder.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import gc
import gzip
import importlib
import io
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import tarfile
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn, profiler
from torch.utils.data import DataLoader, Dataset

# kind: (the cause that a diagnosis should give, what Fault.size means)
FAULTS = {
    "loader": ("data_loading", "ms that reading one batch stalls"),
    "corrupt_samples": ("data_loading", "corrupt WebDataset samples in a batch, 0.5 s each"),
    "python": ("host", "ms of pure Python between the ops of a step"),
    "contention": ("host", "busy processes on the rank's core"),
    "gil": ("host", "ms that a rival thread holds the GIL each time"),
    "gc": ("garbage_collection", "millions of live objects that a collection walks"),
    "sequence_length": ("workload", "factor on the sequence length"),
    "extra_op": ("extra_work", "side of a matrix that is inverted in the step"),
}
EVERY_RANK = -1
VOCABULARY = 256
# DDP rebuilds its buckets in the second step; the third warms the profiler up.
FIRST_STEP = 3
JOB_TIMEOUT_S = 300
FORK = multiprocessing.get_context("fork")


@dataclasses.dataclass(frozen=True)
class Fault:
    """One planted fault. ``steps`` are ProfilerStep numbers; empty means all."""

    kind: str
    rank: int
    size: float
    steps: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Job:
    """What to train and how to profile it."""

    ranks: int = 4
    steps: int = 10
    seed: int = 0
    width: int = 192
    layers: int = 2
    batch: int = 4
    sequence: int = 64
    source: str = "memory"
    workers: int = 0
    stacks: bool = False
    gc_events: bool = False
    bucket_mb: float = 1.0
    fault: Fault | None = None

    def fault_size(self, kind: str, rank: int, step: int | None = None) -> float:
        """Size of the fault if it strikes this rank (in this step), else 0."""
        fault = self.fault
        if fault is None or fault.kind != kind or fault.rank not in (rank, EVERY_RANK):
            return 0
        return fault.size if step is None or not fault.steps or step in fault.steps else 0


EXAMPLE = Job(steps=9, stacks=True)
EXAMPLES = {
    "baseline": EXAMPLE,
    "slow_loader": dataclasses.replace(EXAMPLE, fault=Fault("loader", 2, 500, (5, 8, 10))),
}


class Block(nn.Module):
    """The feed-forward half of a transformer layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden + self.down(nn.functional.gelu(self.up(self.norm(hidden))))


class LanguageModel(nn.Module):
    """Predicts each token from itself: useless, but shaped like real training."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, job.width)
        self.blocks = nn.ModuleList(Block(job.width) for _ in range(job.layers))
        self.head = nn.Linear(job.width, VOCABULARY)
        self.python_loops = 0

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embed(tokens)
        for block in self.blocks:
            if self.python_loops:
                update_statistics(self.python_loops)
            hidden = block(hidden)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten())


class Tokens(Dataset):
    """Random sequences; sample ``i`` belongs to step ``i // batch``."""

    def __init__(self, job: Job, rank: int) -> None:
        self.job = job
        # Spare batches keep a prefetching worker busy to the last step.
        steps = range(FIRST_STEP + job.steps + 4)
        self.stalls_ms = [job.fault_size("loader", rank, step) for step in steps]
        self.samples = []
        for step in steps:
            length = round(job.sequence * (job.fault_size("sequence_length", rank, step) or 1))
            self.samples += torch.randint(VOCABULARY, (job.batch, length)).unbind()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> torch.Tensor:
        step, position = divmod(index, self.job.batch)
        if position == 0 and self.stalls_ms[step]:
            read_from_storage(self.stalls_ms[step])
        return self.samples[index]


def read_from_storage(latency_ms: float) -> None:
    """Stand in for a slow network file system."""
    time.sleep(latency_ms / 1000)


def update_statistics(loops: int) -> int:
    """Burn CPU in Python, with no calls for the profiler to record."""
    total = 0
    for value in range(loops):
        total += value * value
    return total


def loops_per_ms() -> float:
    """Calibrate ``update_statistics``."""
    start = time.thread_time()
    update_statistics(200_000)
    return 200 / (time.thread_time() - start)


def poll_metrics(active: threading.Event) -> None:
    """Keep a core, and the GIL if run in a thread, busy whenever ``active`` is set."""
    while active.wait():
        update_statistics(100_000)


def webdataset_samples(job: Job, rank: int, tokens: Tokens, scratch: Path) -> Dataset:
    """Write the rank's samples, and its corrupt ones, as a shard and open that."""
    import webdataset

    shard = scratch / f"shard{rank}.tar"
    with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT) as archive:
        for index, sample in enumerate(tokens.samples):
            step, position = divmod(index, job.batch)
            corrupt = 0 if position else int(job.fault_size("corrupt_samples", rank, step))
            encoded = io.BytesIO()
            np.save(encoded, sample.numpy())
            for copy, payload in enumerate([b"truncated"] * corrupt + [encoded.getvalue()]):
                member = tarfile.TarInfo(f"{index:06d}_{copy}.npy")
                member.size = len(payload)
                archive.addfile(member, io.BytesIO(payload))
    warnings.filterwarnings("ignore", module="webdataset")
    dataset = webdataset.WebDataset(str(shard), shardshuffle=False, nodesplitter=iter)
    return dataset.decode(handler=webdataset.warn_and_continue).map(lambda sample: sample["npy"])


@contextlib.contextmanager
def rivals(job: Job, rank: int) -> Iterator[threading.Event]:
    """Start what competes with this rank; the event switches it on and off."""
    count = int(job.fault_size("contention", rank))
    active = FORK.Event() if count else threading.Event()
    processes = [FORK.Process(target=poll_metrics, args=(active,)) for _ in range(count)]
    for process in processes:
        process.start()
    if hold_ms := job.fault_size("gil", rank):
        sys.setswitchinterval(hold_ms / 1000)
        threading.Thread(target=poll_metrics, args=(active,), daemon=True).start()
    try:
        yield active
    finally:
        active.clear()
        for process in processes:
            process.kill()


def make_profiler(job: Job) -> profiler.profile:
    """Profile ``job.steps`` steps, starting at FIRST_STEP."""
    config = profiler._ExperimentalConfig(record_python_gc_info=True) if job.gc_events else None
    warnings.filterwarnings("ignore", message=".*Profiler clears events.*")
    return profiler.profile(
        activities=[profiler.ProfilerActivity.CPU],
        schedule=profiler.schedule(wait=FIRST_STEP - 1, warmup=1, active=job.steps, repeat=1),
        record_shapes=True,
        with_stack=job.stacks,
        experimental_config=config,
    )


def train(job: Job, rank: int, scratch: Path, rival: threading.Event) -> list[float]:
    """Train under the profiler; return the profiled steps' wall times in microseconds."""
    torch.manual_seed(job.seed * 1000 + rank)
    model = nn.parallel.DistributedDataParallel(LanguageModel(job), bucket_cap_mb=job.bucket_mb)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=True)
    dataset = Tokens(job, rank)
    if job.source == "webdataset":
        dataset = webdataset_samples(job, rank, dataset, scratch)
    batches = iter(DataLoader(dataset, batch_size=job.batch, num_workers=job.workers))
    cache = [[] for _ in range(int(job.fault_size("gc", rank) * 1e6))]
    side = int(job.fault_size("extra_op", rank))
    covariance = torch.eye(side) + torch.rand(side, side) / max(side, 1)
    loops_per_block = loops_per_ms() / job.layers
    plan = [{kind: job.fault_size(kind, rank, step) for kind in FAULTS} for step in range(FIRST_STEP + job.steps)]

    starts = []
    with make_profiler(job) as session:
        for sizes in plan:
            starts.append(time.perf_counter())
            if sizes["gil"] or sizes["contention"]:
                rival.set()
            model.module.python_loops = int(sizes["python"] * loops_per_block)
            loss = model(next(batches))
            if sizes["gc"]:
                gc.collect()
            if sizes["extra_op"]:
                torch.linalg.inv(covariance)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if sizes["gil"] or sizes["contention"]:
                rival.clear()
            end = time.perf_counter()
            session.step()
    del cache
    # Exporting is CPU-heavy and would slow a peer that is still in its last step.
    dist.barrier()
    session.export_chrome_trace(str(scratch / f"rank{rank}.json"))
    return (np.diff([*starts[FIRST_STEP:], end]) * 1e6).round(1).tolist()


def anonymise(trace: str, rank: int) -> str:
    """Remove this machine's name and folders, leaving the rest as Kineto wrote it."""
    trace = re.sub(r'("host_name":\s*)"[^"]*"', r'\1"node0"', trace)
    trace = re.sub(r'("traceName":\s*)"[^"]*"', rf'\1"rank{rank}.json"', trace)
    return re.sub(r'("name":\s*")/[^"(]*/', r"\1", trace)


def run_rank(job: Job, rank: int, scratch: Path, folder: Path) -> None:
    """Be one rank of the job, in a forked process."""
    cores = sorted(os.sched_getaffinity(0))
    if job.ranks <= len(cores):
        os.sched_setaffinity(0, {cores[rank]})
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with rivals(job, rank) as rival:
        store = f"file://{scratch}/rendezvous"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=job.ranks)
        step_us = train(job, rank, scratch, rival)
    dist.destroy_process_group()
    trace = anonymise((scratch / f"rank{rank}.json").read_text(), rank)
    (folder / f"rank{rank}.json.gz").write_bytes(gzip.compress(trace.encode(), mtime=0))
    (scratch / f"steps{rank}.json").write_text(json.dumps(step_us))


def run_ranks(job: Job, scratch: Path, folder: Path) -> None:
    """Fork the ranks and wait for them; one that fails ends the others."""
    ranks = [FORK.Process(target=run_rank, args=(job, rank, scratch, folder)) for rank in range(job.ranks)]
    for process in ranks:
        process.start()
    try:
        while running := [process.sentinel for process in ranks if process.exitcode is None]:
            if not multiprocessing.connection.wait(running, JOB_TIMEOUT_S):
                raise RuntimeError(f"{folder}: no rank finished within {JOB_TIMEOUT_S} s")
            if any(process.exitcode for process in ranks):
                break
        if any(process.exitcode for process in ranks):
            raise RuntimeError(f"{folder}: a rank failed; see its traceback above")
    finally:
        for process in ranks:
            process.kill()


def check(job: Job) -> None:
    """Refuse a job whose fault would not be what its truth says."""
    fault = job.fault
    if fault is None:
        return
    if not EVERY_RANK <= fault.rank < job.ranks:
        raise ValueError(f"rank {fault.rank} is not one of the job's {job.ranks}")
    if not set(fault.steps) <= set(range(FIRST_STEP, FIRST_STEP + job.steps)):
        raise ValueError(f"the profiled steps are {FIRST_STEP} to {FIRST_STEP + job.steps - 1}")
    if fault.kind == "contention" and job.ranks > len(os.sched_getaffinity(0)):
        raise ValueError("contention needs a core for each rank, or it slows several ranks")
    if fault.kind == "corrupt_samples" and job.source != "webdataset":
        raise ValueError("corrupt_samples needs the webdataset source")
    if fault.kind == "loader" and job.source != "memory":
        raise ValueError("loader needs the memory source")


def record(job: Job, folder: Path) -> dict:
    """Record the job's traces into ``folder`` and return its truth."""
    check(job)
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("rank*.json.gz"):
        stale.unlink()
    # Forked ranks inherit these imports, and a frozen heap keeps collections that
    # nobody planted from walking all of PyTorch's objects.
    importlib.import_module("torch._dynamo")
    if job.source == "webdataset":
        importlib.import_module("webdataset")
    gc.freeze()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run_ranks(job, scratch, folder)
        step_us = [json.loads((scratch / f"steps{r}.json").read_text()) for r in range(job.ranks)]
    fault = job.fault
    stragglers = []
    if fault and fault.rank != EVERY_RANK:
        stragglers.append({"ranks": [fault.rank], "cause": FAULTS[fault.kind][0]})
    return {
        "simulated": False,
        "torch": torch.__version__,
        "job": dataclasses.asdict(job),
        "stragglers": stragglers,
        "first_step": FIRST_STEP,
        "step_us": step_us,
    }


def write_truth(truth: dict, folder: Path) -> None:
    """Write the truth beside the traces, where it cannot be taken for one."""
    folder.with_name(f"{folder.name}.truth.json").write_text(json.dumps(truth) + "\n")


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    sizes = "\n".join(f"  {kind:16} {meaning}" for kind, (_, meaning) in FAULTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"--size, by fault:\n{sizes}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--example", action="store_true", help="record the two example runs")
    for name in ("ranks", "steps", "seed", "width", "layers", "batch", "sequence", "workers"):
        parser.add_argument(f"--{name}", type=int, default=getattr(Job, name))
    parser.add_argument("--bucket-mb", type=float, default=Job.bucket_mb)
    parser.add_argument("--source", choices=["memory", "webdataset"], default=Job.source)
    parser.add_argument("--stacks", action="store_true", help="record Python stacks")
    parser.add_argument("--gc-events", action="store_true", help="record Python GC spans")
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--rank", type=int, default=0, help="the faulty rank; -1 for all")
    parser.add_argument("--size", type=float, help="see below")
    parser.add_argument("--at", type=int, nargs="+", default=[], help="faulty steps; default all")
    arguments = parser.parse_args()
    if arguments.fault and not arguments.size:
        parser.error("--fault needs --size")
    return arguments


def main() -> None:
    """Record what the command line asks for."""
    arguments = parse_arguments()
    if arguments.example:
        for name, job in EXAMPLES.items():
            record(job, arguments.folder / name)
        return
    fields = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Job)}
    if arguments.fault:
        at = tuple(arguments.at)
        fields["fault"] = Fault(arguments.fault, arguments.rank, arguments.size, at)
    try:
        write_truth(record(Job(**fields), arguments.folder), arguments.folder.resolve())
    except ValueError as error:
        sys.exit(f"record.py: {error}")


if __name__ == "__main__":
    main()
