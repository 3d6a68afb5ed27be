"""False alarms and detections over seeded pairs of tables with 20 mixed columns: python -m benchmarks.drift"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from tabulate import tabulate

from mdh_assets.profiling import drift, profile

PAIRS = {200: 500, 2_000: 500, 20_000: 100, 200_000: 20, 1_000_000: 10}
NUMBERS = ("normal", "uniform", "skewed", "heavy", "counts", "amount", "sparse", "seconds")
LABELS = ("two", "three", "four", "twenty", "intents", "flag", "rating")


def mixed(rows: int, seed: int, *, shifted: bool = False, start: int = 0) -> pa.Table:
    """If `shifted`, NUMBERS rise by half their standard deviation, and 15 points of LABELS change label."""
    random, sigmas, points = np.random.default_rng([seed, rows]), 0.5 * shifted, 0.15 * shifted

    def codes(shares: list[float], takers: int = 1) -> np.ndarray:
        mix = np.array(shares) / sum(shares)
        mix[:-takers] *= 1 - points / mix[:-takers].sum()
        mix[-takers:] += points / takers
        return random.choice(len(mix), rows, p=mix)

    def labels(shares: list[float], takers: int = 1) -> pa.Array:
        return pa.array([f"label_{at}" for at in range(len(shares))]).take(codes(shares, takers))

    ids = np.arange(start, start + rows)
    return pa.table(
        {
            "id": ids,
            "at": (1_767_225_600 + 7 * ids).astype("datetime64[s]"),
            "customer": pa.array(random.integers(10_000, 200_000, rows)).cast(pa.string()),
            "text": pa.array(["ab " * words for words in range(30, 430)]).take(random.geometric(0.02, rows) % 400),
            "constant": np.ones(rows),
            "normal": random.normal(sigmas, 1, rows),
            "uniform": random.random(rows) + sigmas / 12**0.5,
            "skewed": random.exponential(1, rows) + sigmas,
            "heavy": random.standard_t(5, rows) + sigmas * (5 / 3) ** 0.5,
            "counts": random.poisson(9 + 3 * sigmas, rows),
            "amount": random.normal(100 + 20 * sigmas, 20, rows).round(2),
            "sparse": pa.array(random.normal(sigmas, 1, rows), mask=random.random(rows) < 0.3),
            "seconds": random.normal(5000 + 600 * sigmas, 600, rows).astype("timedelta64[s]"),
            "two": labels([1, 1]),
            "three": labels([5, 3, 2]),
            "four": labels([1] * 4, takers=2),
            "twenty": labels([1 / rank for rank in range(1, 21)]),
            "intents": labels([1] * 77),
            "flag": codes([4, 1]).astype(bool),
            "rating": codes([1, 1, 2, 3, 3]) + 1,
        }
    )


@dataclass(frozen=True)
class Rates:
    false_alarms: float
    detected: dict[str, float]


def rates(rows: int, pairs: int) -> Rates:
    alarms, hits = 0, Counter[str]()
    for seed in range(0, 3 * pairs, 3):
        baseline = profile.of(mixed(rows, seed))
        alarms += drift.compare(baseline, profile.of(mixed(rows, seed + 1, start=rows))).drifted
        moved = drift.compare(baseline, profile.of(mixed(rows, seed + 2, start=rows, shifted=True)))
        hits.update({finding.column for finding in moved.findings})
    return Rates(alarms / pairs, {name: hits[name] / pairs for name in (*NUMBERS, *LABELS)})


def main() -> None:
    lines = []
    for rows, pairs in PAIRS.items():
        found = rates(rows, pairs)
        cells = [f"{rows:,}", pairs, f"{found.false_alarms:.1%}"]
        for names in (NUMBERS, LABELS):
            worst = min(names, key=found.detected.__getitem__)
            mean = np.mean([found.detected[name] for name in names])
            cells.append(f"{mean:.1%} (worst: {worst} {found.detected[worst]:.1%})")
        lines.append(cells)
    print(tabulate(lines, ["rows", "pairs", "false alarms", "half-sigma shifts found", "15-point label shifts found"]))


if __name__ == "__main__":
    main()
