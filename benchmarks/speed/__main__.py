"""Times whole processes side by side with HolisticTraceAnalysis (HTA), and checks their answers."""

import argparse
import compileall
import json
import shutil
from pathlib import Path
from statistics import median_low

from benchmarks.speed.cases import CASES, CASES_OF, PEER_JOBS
from benchmarks.speed.inputs import CHECKOUT, Input, make_input
from benchmarks.speed.measure import Cost, measure
from benchmarks.speed.peer import install_peer, measure_peer

# A case that takes longer is run once.
REPEAT_BELOW_S = 15


def fresh_folder(root: Path, name: str, job: Input) -> Path:
    folder = root / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(json.dumps({"runs": {"job": {"traces": str(job.folder)}}}))
    return folder


def run_case(name: str, job: Input, root: Path) -> Cost:
    case = CASES[name]
    if case.after and not (root / case.after).exists():
        run_case(case.after, job, root)
    folder = root / case.after if case.after else fresh_folder(root, name, job)
    shutil.rmtree(folder / "history", ignore_errors=True)
    cost = measure([word.replace("TRACES", str(job.folder)) for word in case.command], folder)
    if not case.is_right(folder, job):
        raise SystemExit(f"'{name}' gave a wrong answer on {job.folder}; its outputs are in {folder}")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=CASES_OF, help="default: all, which takes 15 GB of disk")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--folder", type=Path, default=CHECKOUT / ".bench", help="keeps the inputs between runs")
    options = parser.parse_args()
    root, scratch = options.folder.absolute(), options.folder.absolute() / "scratch"

    # An install compiles the package, but an editable one does not.
    compileall.compile_dir(CHECKOUT / "src", quiet=1)
    print("| Job | Case | Seconds | Times HTA's speed | Peak MB |\n|---|---|--:|--:|--:|")
    for job_name in options.job or CASES_OF:
        job = make_input(job_name, root / "inputs")
        shutil.rmtree(scratch, ignore_errors=True)
        title, peer = f"{job_name} ({len(job.files)} files, {job.size_mb:,.0f} MB)", None
        if job_name in PEER_JOBS and not options.no_peer:
            peer = measure_peer(install_peer(root / "hta"), job, fresh_folder(scratch, "hta", job))
            print(f"| {title} | HTA | {peer.wall_s:.2f} | 1 | {peer.peak_mb:,.0f} |", flush=True)
        for name in options.case or CASES_OF[job_name]:
            costs = [run_case(name, job, scratch)]
            costs += [
                run_case(name, job, scratch) for _ in range(options.repeats - 1) if costs[0].wall_s < REPEAT_BELOW_S
            ]
            cost = median_low(costs)
            ratio = f"{peer.wall_s / cost.wall_s:.1f}" if peer else ""
            peak = f"{cost.peak_mb:,.0f}" if cost.peak_mb else ""
            print(f"| {job_name if peer else title} | {name} | {cost.wall_s:.2f} | {ratio} | {peak} |", flush=True)
    shutil.rmtree(scratch, ignore_errors=True)


main()
