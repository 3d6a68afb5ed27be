"""Reading and typing a clean 280 MB CSV, beside pyarrow's own typed read."""

import tempfile
from pathlib import Path

import pyarrow.csv

import mdh_assets as mdh
from benchmarks.harness import medians, report
from benchmarks.workloads import WORKLOADS, write_csv
from mdh_assets.parsing.coercer import Coercer
from mdh_assets.sources.base import ReadRequest
from mdh_assets.validation.contract import Contract


def main() -> None:
    workload = WORKLOADS["text"]
    contract = Contract(workload.contract())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "text.csv")
        write_csv(workload.make(), path)
        source = mdh.File(path)

        def ours():
            return Coercer(contract, source.parse_options).before_steps(source.read(ReadRequest(contract.names)).table)[
                0
            ]

        def theirs(**options):
            return pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(**options))

        assert ours().equals(theirs().cast(ours().schema))
        calls = {
            "pyarrow": theirs,
            "pyarrow, allowing line breaks in cells": lambda: theirs(newlines_in_values=True),
            "File, with SHA-256 and quote checks": ours,
        }
        report("read and type", medians(calls, runs=7), "pyarrow")


if __name__ == "__main__":
    main()
