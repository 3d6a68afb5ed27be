import re
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

import mdh_assets as mdh
from mdh_assets.store.catalog import tables as t
from mdh_tests.support import ROOT, Rating, ratings

VIEWS = ("attempts", "versions", "checks", "column_stats", "lineage")


def first_two(frame):
    return frame[:2]


def with_history(hub):
    """Published, published, unchanged, rejected."""
    pipeline = mdh.Pipeline("ratings", source=mdh.File("r.csv"), schema=Rating, key="id", steps=[first_two])
    for values in [(1, 3, 5), (2, 4), (2, 4)]:
        ratings(*values).to_csv("r.csv", index=False)
        pipeline.run(hub)
    ratings(9, 1).to_csv("r.csv", index=False)
    with pytest.raises(mdh.Rejected):
        pipeline.run(hub)
    return hub


def ask(hub, sql):
    return [tuple(row.values()) for row in hub.sql(sql).to_dict("records")]


def check_views(hub):
    assert ask(hub, "select status, rows_in, dropped, rejected from attempts order by id") == [
        ("published", 3, 1, 0),
        ("published", 2, 0, 0),
        ("unchanged", 2, 0, 0),
        ("rejected", 2, 0, 1),
    ]
    assert ask(hub, "select s.name, s.rows_out from attempts, unnest(steps) as u(s) where id = 1") == [("first_two", 2)]
    assert ask(hub, "select ref, rows, key from Versions where is_latest and stage = 'validated'") == [
        ("ratings@0.2", 2, ["id"])
    ]
    assert ask(hub, "select distinct attempt_id from checks where result = 'failed'") == [(4,)]
    stats = "select label, mean, max from column_stats where column_name = 'rating' and stage = 'validated' order by 1"
    assert ask(hub, stats) == [("0.1", 2, 3), ("0.2", 3, 4)]
    hub.read("ratings@0.2", used_by="ranker")
    upwards = """
        with recursive up as (
            select *, 0 as depth from lineage where downstream = 'ranker'
            union all select l.*, depth + 1 from lineage l join up on l.downstream = up.upstream
        ) select upstream, kind, coalesce(sha256, '') from up order by depth"""
    origin = hub.attempt(2).origins[0]
    assert ask(hub, upwards) == [
        ("ratings@0.2", "consumer", ""),
        ("ratings/cleaned@0.2", "version", ""),
        ("ratings/raw@0.2", "version", ""),
        (origin.place, "file", origin.sha256),
    ]
    assert ask(hub, "select sources[1].sha256 from attempts where id = 2") == [(origin.sha256,)]


def test_the_views_tell_what_ran_and_what_it_read(hub):
    check_views(with_history(hub))


@pytest.mark.slow
def test_the_views_work_on_a_postgres_catalog(postgres_url):
    check_views(with_history(mdh.Hub(catalog_url=postgres_url.replace("postgresql:", "postgresql+psycopg2:"))))


def test_a_silent_attempt_shows_as_killed(hub):
    hub.write("t", ratings(1))
    with hub.storage.catalog.writing() as db:
        db.execute(sa.update(t.attempts).values(status="running", alive_at=pd.Timestamp("2020-01-01", tz="UTC")))
    assert ask(hub, "select status from attempts") == [("killed",)]


def test_any_ref_is_a_table(hub):
    with_history(hub).tag("ratings@0.1", "prod")
    joined = 'select id, a.rating as old, b.rating as new from "ratings@prod" a join ratings b using (id) order by id'
    assert ask(hub, joined) == [(1, 1, 2), (2, 3, 4)]
    assert ask(hub, 'select max(rating) from "ratings/raw"') == [("9",)]
    assert ask(hub, 'with ratings as (select * from "ratings@0.1") select sum(rating) from ratings') == [(4,)]
    assert ask(hub, "select 'éé;' as x; -- a comment") == [("éé;",)]
    hub.write("versions", ratings(5))
    assert ask(hub, 'select rating from "versions@latest"') == [(5,)]


def test_the_manual_describes_every_column_and_its_examples_run(hub):
    manual = (ROOT / "docs/reference/sql-views.md").read_text()
    hub.write("feedback", pd.DataFrame({"label": ["pos", None], "at": pd.Timestamp("2026-01-01")}))
    for view in VIEWS:
        section = manual.partition(f"### {view}\n")[2].partition("\n#")[0]
        assert [name for name, *_ in ask(hub, f"describe {view}") if f"`{name}`" not in section] == []
    examples = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    assert [len(hub.sql(example).columns) > 1 for example in examples] == [True] * 3


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("selec 1", "syntax error"),
        ("select nope from t", "nope"),
        ("from attempt", "Did you mean 'attempts'?"),
        ('from "t@9.9"', "t has no version 9.9"),
        ("delete from t", "Give one SELECT"),
        ("select 1; select 2", "Give one SELECT"),
        ("", "Give one SELECT"),
        ("copy t to 'out.csv'", "Give one SELECT"),
        ("from read_csv('mine.csv')", "disabled"),
    ],
)
def test_mistakes_and_writes_get_a_short_error(hub, cli, sql, said):
    hub.write("t", ratings(1))
    Path("mine.csv").write_text("a\n1\n")
    shown = cli("sql", sql, status=2)
    assert said in shown
    assert len(shown) < 400
    assert not Path("out.csv").exists()


def test_a_damaged_part_is_not_blamed_on_the_query(hub):
    part = Path(hub.files(hub.write("t", ratings(1)))[0])
    part.write_bytes(bytes(part.stat().st_size))
    with pytest.raises(mdh.Damaged):
        hub.sql("from t")


def test_the_command_prints_tables_and_json(hub, cli):
    hub.write("t", pd.DataFrame({"id": range(2000, 2060)}))
    assert cli("sql", "from t order by id desc", "-n", 1).split()[2:6] == ["2059", "...", "and", "more."]
    assert len(cli("sql", "from t", "--json")) == 60
    assert cli("sql", "select 1 as x, 2 as x", "--json") == [{"x": 1, "x_1": 2}]
    assert cli("sql", "select id, 'nan'::double as x from t", "--json", "--limit", 1) == [{"id": 2000, "x": "NaN"}]
    assert cli("sql", "select created_at from versions", "--json") == [
        {"created_at": hub.version("t").created_at.isoformat()}
    ]
