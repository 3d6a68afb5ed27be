"""How a query's text is read, whatever its database. `Query.text` feeds a stored hash, so it must never change."""

import subprocess
import sys

import pytest

import mdh_assets as mdh
from mdh_assets.sources.sql.query import Query


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("(SELECT 1) UNION (SELECT 2)", ""),
        ("VALUES (1), (2)", ""),
        ("table t", ""),
        ("SELECT t.into, t.update FROM t WHERE a = :into AND b = :order AND c = :select", "into order select"),
        ("SELECT insert(a, 1, 2, 'x'), 'DELETE; INTO', \"into\", `into` FROM t FOR UPDATE", ""),
        ("SELECT j #> '{a}', j #>> :path FROM t WHERE j ? 'k' AND j ?| :keys AND j @> :part", "path keys part"),
        ("SELECT tags[:n], tags[1:2], v:a.b::string, @n := 1, $1, 0x1F FROM t", "n"),
        ("SELECT sid FROM v$session, a$b$c WHERE sid = :sid", "sid"),
        ("SELECT [first name], [it's], [{#x}] FROM t WHERE a = :a", "a"),
        (r"SELECT * FROM t WHERE a = 'it\'s' AND b = :b", "b"),
        ("SELECT a # it's MySQL's 'comment\nFROM t WHERE b = :b", "b"),
        ("SELECT a /* outer /* inner */ it's */ FROM t WHERE b = :b", "b"),
        ("SELECT a FROM t /* SQLite needs no end", ""),
        (r"SELECT a\:b FROM t", ""),
    ],
)
def test_a_query_in_any_dialect_is_sent_as_it_is(query, names):
    assert Query(query, dict.fromkeys(names.split(), 1)).text == query


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("SELECT :a::date", "SELECT (:a)::date"),
        ("""SELECT '{"b":1}', "c:d", `e:f`, N'g:h', :a""", r"""SELECT '{"b"\:1}', "c\:d", `e\:f`, N'g\:h', :a"""),
        ("SELECT 'it''s :b', :a", r"SELECT 'it''s \:b', :a"),
        (r"SELECT E'it\'s :b;', e'\\', :a", r"SELECT E'it\'s \:b;', e'\\', :a"),
        (r"SELECT 'C:\', date'10:00', :a", r"SELECT 'C\:\', date'10\:00', :a"),
        ("SELECT $$it's :b;$$, $x$ $$ :c $x$, :a", r"SELECT $$it's \:b;$$, $x$ $$ \:c $x$, :a"),
        ("-- it's :b;\r\nSELECT /*+ :c; */ :a", "-- it's \\:b;\r\nSELECT /*+ \\:c; */ :a"),
        ("SELECT /* /* */ :a /* :b */, 1", r"SELECT /* /* */ :a /* \:b */, 1"),
        (" SELECT :a ; ; /* the */ -- end", " SELECT :a"),
    ],
)
def test_only_a_parameter_keeps_its_bare_colon(query, text):
    assert Query(query, {"a": 1}).text == text


@pytest.mark.parametrize(
    "query",
    [
        "",
        "-- SELECT 1",
        "/* SELECT */ UPDATE t SET a = 1",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SELECT a FROM t into outfile 'a.csv'",
        "SELECT a INTO #copy FROM t",
        "WITH a AS (SELECT 1) /* then */ merge t USING a ON 1 = 1",
        "WITH a AS (SELECT 1)\nINSERT t SELECT * FROM a",
        r"SELECT 'C:\'; DELETE FROM t -- '",
        "SELECT [it's] FROM t; DELETE FROM t",
        "SELECT j #> '{a}' FROM t; DELETE FROM t",
        "SELECT 1 /* /* */; DELETE FROM t -- */",
        "SELECT [{#]; DELETE FROM [#}]",
        'SELECT * INTO"copy" FROM t',
    ],
)
def test_a_write_is_refused(query):
    with pytest.raises(mdh.UsageError, match="only reads"):
        Query(query, {})


@pytest.mark.parametrize(
    ("query", "ordered"),
    [
        ("SELECT a FROM t order /* rows */\n by abs(a) LIMIT 5", True),
        ("SELECT rank() OVER (ORDER BY a) FROM t ORDER BY ')'", True),
        ("SELECT * FROM (SELECT a FROM t ORDER BY a) s", False),
        ("SELECT 'ORDER BY a' FROM t -- ORDER BY a", False),
    ],
)
def test_only_an_outer_order_by_counts(query, ordered):
    assert Query(query, {}).is_ordered is ordered


def test_sqlglot_is_imported_only_when_a_query_is_declared():
    script = """
import sys
import mdh_assets as mdh
mdh.PipelineComponent, mdh.Sql
assert "sqlglot" not in sys.modules
mdh.Sql("sqlite:///shop.db", "SELECT 1")
assert "sqlglot" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
