"""Profiling against pandas' describe, and on wide, small and partitioned tables: python -m benchmarks.profile"""

import json
import time

import numpy as np
import pyarrow as pa

from benchmarks.harness import medians, report
from benchmarks.workloads import feedback
from mdh_assets.profiling import profile
from mdh_assets.tables import frames


def wide(columns: int, rows: int) -> pa.Table:
    """Floats, whole numbers and labels in turn."""
    random, labels = np.random.default_rng(0), pa.array(list("abcdefgh"), pa.large_string())
    makers = (
        lambda: random.normal(size=rows),
        lambda: random.integers(1000, size=rows),
        lambda: labels.take(random.integers(8, size=rows)),
    )
    return pa.table({f"c{at}": makers[at % 3]() for at in range(columns)})


def main() -> None:
    frame = feedback(2_000_000)
    table = frames.to_table(frame)
    calls = {"describe": lambda: frame.describe(include="all"), "profile": lambda: profile.of(table)}
    report("2 million rows", medians(calls), "describe")
    broad, small = wide(500, 100_000), table.slice(0, 2000)
    partitions = [profile.of(table.slice(at * 2000, 2000)) for at in range(1000)]
    others = {
        "500 columns by 100,000 rows": lambda: profile.of(broad),
        "2,000 rows": lambda: profile.of(small),
        "merge of 1,000 partitions": lambda: profile.merge(partitions),
    }
    print()
    for name, seconds in medians(others).items():
        print(f"{name}: {seconds:.4f} s")
    start = time.process_time()
    made = profile.of(table)
    print(f"2 million rows: {time.process_time() - start:.3f} s of CPU")
    for name, stored in (("2 million rows", made), ("500 columns", profile.of(broad))):
        print(f"{name}: {len(json.dumps(stored.to_json())) // len(stored.columns):,} bytes a column")


if __name__ == "__main__":
    main()
