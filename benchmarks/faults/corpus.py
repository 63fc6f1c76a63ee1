"""Record the corpus of real gloo jobs that the diagnosis is scored on.

    python -m benchmarks.faults.corpus FOLDER [tune holdout repeats scaling]

Needs what ``examples/record.py`` needs, and a quiet machine: anything else that
runs is an unplanted fault. ``tune`` is for development. ``holdout`` has other
seeds, fault sizes and model sizes, and is only for scoring.
"""

from __future__ import annotations

import argparse
import dataclasses
import random
from collections.abc import Iterator
from pathlib import Path

from examples.record import EVERY_RANK, FAULTS, FIRST_STEP, Fault, Job, record, write_truth

STEPS = 12
SIZES = {
    "tune": {
        "loader": (40, 120, 300),
        "corrupt_samples": (1, 1, 2),
        "python": (30, 60, 150),
        "contention": (1, 2, 3),
        "gil": (0.5, 2, 5),
        "gc": (1.5, 3, 5),
        "sequence_length": (2, 3, 5),
        "extra_op": (700, 900, 1200),
    },
    "holdout": {
        "loader": (50, 75, 100, 180, 240, 400),
        "corrupt_samples": (1, 1, 1, 2, 2, 3),
        "python": (35, 50, 75, 90, 120, 200),
        "contention": (1, 1, 2, 2, 3, 4),
        "gil": (0.7, 1, 1.5, 3, 4, 6),
        "gc": (1.8, 2, 2.5, 3.5, 4, 6),
        "sequence_length": (2.25, 2.5, 2.75, 3.5, 4, 6),
        "extra_op": (750, 800, 850, 1000, 1100, 1300),
    },
}
# (width, layers, sequence)
MODELS = {
    "tune": ((192, 2, 64), (128, 3, 96)),
    "holdout": ((160, 2, 96), (224, 2, 56), (112, 4, 80), (144, 3, 72)),
}
FIRST_SEED = {"tune": 100, "holdout": 5000}


def faulty_job(part: str, kind: str, size: float, index: int, seed: int) -> Job:
    """Draw one job; rank counts and stacks take turns so that every fault has each."""
    draw = random.Random(seed)
    ranks = 2 if kind == "contention" else (2, 3, 4)[(index + list(FAULTS).index(kind)) % 3]
    width, layers, sequence = draw.choice(MODELS[part])
    intermittent = kind in ("corrupt_samples", "gc") or draw.random() < 0.4
    profiled = range(FIRST_STEP, FIRST_STEP + STEPS)
    steps = sorted(draw.sample(profiled, draw.randint(3, 5))) if intermittent else []
    stacks = index % 2 == 0
    return Job(
        ranks=ranks,
        steps=STEPS,
        seed=seed,
        width=width,
        layers=layers,
        sequence=sequence,
        source="webdataset" if kind == "corrupt_samples" else "memory",
        workers=int(kind in ("loader", "corrupt_samples") and index in (2, 5)),
        stacks=stacks,
        gc_events=kind == "gc" and index == 2,
        fault=Fault(kind, draw.randrange(ranks), size, tuple(steps)),
    )


def faults_and_twins(part: str) -> Iterator[tuple[str, Job]]:
    """Each faulty job, then straight after it the same job without the fault."""
    seed = FIRST_SEED[part]
    for kind, sizes in SIZES[part].items():
        for index, size in enumerate(sizes):
            seed += 1
            job = faulty_job(part, kind, size, index, seed)
            yield f"{kind}_{index}", job
            yield f"{kind}_{index}_twin", dataclasses.replace(job, fault=None)


def repeats() -> Iterator[tuple[str, Job]]:
    """One healthy job many times, then with an op added on every rank."""
    job = Job(ranks=2, steps=20)
    for index in range(12):
        yield f"healthy_{index:02d}", dataclasses.replace(job, seed=index)
    for index in range(3):
        fault = Fault("extra_op", EVERY_RANK, 500)
        yield f"extra_op_{index:02d}", dataclasses.replace(job, seed=20 + index, fault=fault)


def scaling() -> Iterator[tuple[str, Job]]:
    """One job at several sizes, with the same batch on each rank."""
    for ranks in (1, 2, 4):
        yield f"ranks_{ranks}", Job(ranks=ranks, steps=STEPS, batch=16, stacks=True)


PARTS = {
    "holdout": lambda: faults_and_twins("holdout"),
    "tune": lambda: faults_and_twins("tune"),
    "repeats": repeats,
    "scaling": scaling,
}


def main() -> None:
    """Record the parts that are asked for, skipping jobs that are already there."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in arguments.parts:
        for name, job in PARTS[part]():
            folder = arguments.folder / part / name
            if folder.with_name(f"{name}.truth.json").exists():
                continue
            truth = record(job, folder)
            if part in SIZES and job.fault:
                truth["twin"] = f"{name}_twin"
            write_truth(truth, folder)
            mean_ms = sum(truth["step_us"][0]) / job.steps / 1000
            print(f"{part}/{name}: {job.ranks} ranks, {mean_ms:.0f} ms a step", flush=True)


if __name__ == "__main__":
    main()
