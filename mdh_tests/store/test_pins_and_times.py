"""Tags, consumers, rollbacks and dates stay true after clean-up, erasure and a wrong clock."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

import mdh_assets as mdh
from mdh_assets.store.catalog import connection
from mdh_tests.hub.maintenance.test_maintenance import AT_ONCE
from mdh_tests.support import ratings


def test_an_expired_version_cannot_be_tagged(either_hub, hub):
    for rating in (1, 2):
        hub.tag(hub.write("t", ratings(rating)), "prod")
    hub.gc(**AT_ONCE)
    with pytest.raises(mdh.NotFound, match="t@0.1 has expired"):
        hub.tag("t@0.1", "prod")
    assert hub.version("t@prod").label == "0.2"


def test_only_a_read_that_succeeds_is_recorded_and_each_adds_its_columns(either_hub, hub):
    hub.write("t", ratings(1))
    for options in ({"columns": "absent"}, {"filters": [("id", "==", "one")]}, {"partitions": "a"}):
        with pytest.raises(mdh.MdhError):
            hub.read("t", used_by="churn:1", **options)
    assert hub.impact("t") == []
    for column in ("id", "rating"):
        hub.read("t", columns=column, used_by="churn:1")
    assert [hub.impact("t", column=column)[0].certainty for column in ("id", "rating")] == ["affected"] * 2


@pytest.mark.parametrize("order", ["rollback gc erase", "rollback erase gc", "gc rollback erase", "gc erase rollback"])
def test_rolled_back_rows_stay_barred_after_gc_and_erase(either_hub, hub, order):
    hub.tag(hub.write("t", ratings(1, 1)), "good")
    hub.write("t", bad := ratings(2, 2, 2))
    hub.write("t", ratings(3, 3))
    acts = {
        "rollback": lambda: hub.rollback("t@good"),
        "gc": lambda: hub.gc(**AT_ONCE),
        "erase": lambda: hub.erase("t", "id", 1),
    }
    for act in order.split():
        acts[act]()
    with pytest.raises(mdh.Rejected, match="rows of version 0.2, which was rolled back"):
        hub.write("t", bad)
    assert hub.write("t", ratings(1, 1)).label == "0.4"
    assert hub.write("t", bad, force=True).rows == 2
    assert hub.write("t", ratings(4, 4)).label == "0.6"


@contextmanager
def clock_off_by(days):
    class Wrong(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "datetime", Wrong)
        yield


@pytest.mark.parametrize("days", [365, -365])
def test_a_wrong_clock_dates_only_its_own_version(hub, days):
    times = []
    for rating in range(1, 6):
        with clock_off_by(days * (rating == 3)):
            hub.write("t", ratings(rating))
        times.append(datetime.now(UTC).isoformat())
    assert abs(hub.version("t").created_at - datetime.now(UTC)) < timedelta(minutes=1)
    for years_later in (0, 2):
        with clock_off_by(365 * years_later):
            assert [hub.version(f"t@{times[n]}").label for n in (0, 3, 4)] == ["0.1", "0.4", "0.5"]
            with pytest.raises(mdh.NotFound, match="t@0.3 was dated by a wrong clock"):
                hub.version(f"t@{times[2]}")


def test_postgres_dates_versions_by_its_own_clock(team_hub, hub):
    with clock_off_by(365):
        assert abs(hub.write("t", ratings(1)).created_at - datetime.now(UTC)) < timedelta(minutes=1)
