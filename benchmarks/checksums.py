"""What checksums add to a read: `hub.read` as it is, beside the same read with the checks taken out."""

import tempfile
from functools import partial
from unittest import mock

import mdh_assets as mdh
from benchmarks.harness import medians, table
from benchmarks.workloads import WORKLOADS
from mdh_assets.store.parts.files import PartStore


def unchecked(read):
    def load(store, part, *_):
        return store._files.read(part.path), part

    def check(store, parts, *_):
        store.lost(parts)

    with mock.patch.multiple(PartStore, _load=load, check=check):
        return read()


def main() -> None:
    rows = []
    for name, workload in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as scratch:
            hub, frame = mdh.Hub(scratch), workload.make()
            hub.write(name, frame)
            for what, columns in (("whole", None), ("one column", [frame.columns[0]])):
                read = partial(hub.read, name, columns=columns)
                assert read().equals(unchecked(read))
                took = medians({"with": read, "without": partial(unchecked, read)}, runs=15)
                rows.append((name, what, 1000 * took["with"], 1000 * took["without"], took["with"] / took["without"]))
    table(["table", "read", "ms", "ms unchecked", "ratio"], rows)


if __name__ == "__main__":
    main()
