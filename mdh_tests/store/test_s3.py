"""A part that is too large to reach S3 in one request."""

import re

import boto3
import numpy as np
import pandas as pd
import pytest

import mdh_assets as mdh
from mdh_tests.hub.maintenance.test_maintenance import AT_ONCE
from mdh_tests.store.test_damage import flip
from mdh_tests.support import ratings, stored

pytestmark = pytest.mark.slow


def pieces(part):
    """The ETag of a multipart upload ends in a dash and its number of pieces. Any other has none, and gives 0."""
    bucket, _, key = part.removeprefix("s3://").partition("/")
    etag = boto3.client("s3").head_object(Bucket=bucket, Key=key)["ETag"]
    return int(re.fullmatch(r'"[0-9a-f]{32}(?:-(\d+))?"', etag)[1] or 0)


def test_a_multipart_upload_is_read_verified_healed_copied_and_collected(team_hub, hub, s3_url):
    # 15 MB that do not compress: more than Arrow's pieces of 10 MiB, and less than a table that is split into parts.
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(3000), "noise": [random.bytes(5000) for _ in range(3000)]})
    version = hub.write("t", rows)
    (part,) = hub.files(version)
    assert pieces(part) > 1
    assert hub.read(version).equals(rows)
    assert hub.read(version, filters=[("id", "==", 2999)])["noise"].tolist() == [rows["noise"][2999]]
    assert hub.verify().damage == []

    flip(part, -(2**20))
    with pytest.raises(mdh.Damaged, match="does not match its checksum"):
        hub.read(version)
    assert [damage.versions for damage in hub.verify().damage] == [["t@0.1"]]

    assert hub.write("t", rows).label == "0.1"
    (healed,) = hub.files(version)
    assert pieces(healed) > 1
    assert hub.read(version).equals(rows)
    assert hub.verify().damage == []

    hub.copy(backup := mdh.Hub("backup", store_url=f"{s3_url}/backup"))
    (copied,) = backup.files("t")
    assert copied.startswith(f"{s3_url}/backup/")
    assert pieces(copied) > 1

    (small,) = hub.files(hub.write("t", ratings(1)))
    assert hub.gc(**AT_ONCE).freed_bytes > 15_000_000
    assert (stored(part), stored(healed)) == (None, None)
    assert [f"{s3_url}/hub/{path}" for path in hub.storage.parts.paths()] == [small]
    assert hub.read("t").equals(ratings(1))
    assert backup.read("t").equals(rows)
    assert (hub.verify().damage, backup.verify().damage) == ([], [])
    assert "Uploads" not in boto3.client("s3").list_multipart_uploads(Bucket=s3_url.removeprefix("s3://"))
