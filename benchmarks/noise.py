"""How many rows `compare` calls slower or faster between real recordings of one job, and whether it finds an added op.

python -m benchmarks.noise CORPUS/repeats
"""

import argparse
from itertools import combinations, product
from pathlib import Path

from time_chart_tool.api import compare

PLANTED_OP = "aten::linalg_inv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from benchmarks.faults.corpus")
    folder = parser.parse_args().folder
    healthy, planted = (
        sorted(path for path in folder.glob(f"{n}_*") if path.is_dir()) for n in ("healthy", "extra_op")
    )
    for aggregation in ("name", "name,shape"):
        tables = [compare({"a": a, "b": b}, aggregation=aggregation) for a, b in combinations(healthy, 2)]
        called = sum(table["b_vs_a_verdict"].isin(["slower", "faster"]).sum() for table in tables)
        rows = sum(map(len, tables))
        print(f"By {aggregation}: {called} of {rows:,} rows ({called / rows:.2%}) in {len(tables)} healthy pairs")
    firsts = [compare({"a": a, "b": b}).iloc[0] for a, b in product(healthy, planted)]
    found = sum((row["op_name"], row["b_vs_a_verdict"]) == (PLANTED_OP, "added") for row in firsts)
    print(f"{PLANTED_OP} comes first, as added, in {found} of {len(firsts)} pairs")


if __name__ == "__main__":
    main()
