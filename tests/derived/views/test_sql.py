"""What a view's SQL may not say, and what it reads. tests/spark holds its values to Spark's."""

import json
from datetime import date

import pytest

from sharing_server.delta.schema.columns import Schema
from sharing_server.derived.views.sql.aggregates import AGGREGATES
from sharing_server.derived.views.sql.functions.calls import FUNCTIONS
from sharing_server.derived.views.sql.parsing import SqlMistake
from sharing_server.derived.views.sql.translation import translate
from sharing_server.derived.views.sql.windows import WINDOW_FUNCTIONS
from tests.support.logs import field
from tests.support.manual import PROJECT

FIELDS = [
    *(field("id", "long"), field("name", "string"), field("x", "double"), field("day", "date")),
    *(
        field("v", "variant"),
        field("folded", "string", __COLLATIONS={"folded": "spark.UTF8_LCASE"}),
    ),
]
COLUMNS = Schema(json.dumps({"fields": FIELDS}), mapped=False).columns


def translated(sql):
    return translate(sql, {"t": COLUMNS}, date(2030, 1, 2))


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT id,\n  «nmae» FROM t", "did you mean name?"),
        ("SELECT id FROM «orders»", "not among the view's tables; there are t"),
        ("SELECT id FROM «parquet.`/data/other`»", "not among the view's tables"),
        ("SELECT * FROM «read_text('other')»", "reads only from its tables"),
        ("SELECT «reflect('a', 'b')» AS a FROM t", "not among the functions"),
        ("SELECT id FROM t WHERE «rand()» < 0.5", "is random"),
        ("SELECT «uuid()» AS u", "is random"),
        ("SELECT id FROM t «TABLESAMPLE (5 PERCENT)»", "SAMPLE"),
        ("SELECT «now()» AS a", "use current_date"),
        ("SELECT «current_timestamp» AS a", "use current_date"),
        ("SELECT «current_user()» AS a", "use a rowFilter"),
        ("SELECT id FROM t WHERE name = '«${»recipient.name}'", "same for every recipient"),
        ("SELECT id FROM t «LIMIT 5»", "without an ORDER BY"),
        ("SELECT «first(id)» AS a FROM t", "depends on the order"),
        ("SELECT «first(id) IGNORE NULLS» AS a FROM t", "depends on the order"),
        ("SELECT «collect_list(id)» AS a FROM t", "put it into sort_array"),
        ("SELECT «stddev(x)» AS a FROM t", "depends on the order"),
        ("SELECT «sum(DISTINCT x)» AS a FROM t", "cannot be DISTINCT"),
        ("SELECT «row_number() OVER ()» AS a FROM t", "needs an ORDER BY"),
        ("SELECT «last(id) OVER (ORDER BY x)» AS a FROM t", "add a frame"),
        ("SELECT lag(x) OVER (ORDER BY id) a, «lag(x) OVER (ORDER BY x)» b FROM t", "one window"),
        ("SELECT «CAST(x AS string)» FROM t", "cast it to a decimal first"),
        ("SELECT «ln(x)» AS a FROM t", "other last digits"),
        ("SELECT «name + 1» AS a FROM t", "add a CAST"),
        ("SELECT «day - day» AS a FROM t", "use datediff"),
        ("SELECT id FROM t WHERE «day > '2030-02-30'»", "this is no date"),
        ("SELECT id FROM t WHERE «name RLIKE '(?<=a)b'»", "cannot have `(?<`"),
        ("SELECT «from_utc_timestamp(day, 'PST')» AS a FROM t", "write a time zone"),
        ("SELECT «date_format(day, 'YYYY')» AS a FROM t", "and not YYYY"),
        ("SELECT «name || id + 1» AS a FROM t", "add parentheses"),
        ("SELECT «v» FROM t", "cannot read the column v"),
        ("SELECT id FROM t WHERE «folded» = 'a'", "cannot read the column folded"),
        ("SELECT «name», count(*) AS n FROM t GROUP BY id", "must be in GROUP BY"),
        ("SELECT id FROM t WHERE «count(*)» > 1", "cannot be in WHERE"),
        ("SELECT «id» FROM t a, t b", "ambiguous"),
        ("SELECT «sum(id)» FROM t", "give this column a name"),
        ("SELECT id, «x AS ID» FROM t", "is taken"),
        ("SELECT «NULL AS a»", "needs a type"),
        ("SELECT «upper(name, 1)» AS a FROM t", "number of arguments"),
        ("SELECT id FROM t WHERE id IN (1, «2»", "not valid SQL"),
        ("SELECT« 'open FROM t»", "is not closed"),
        ("«SELECT 1 a; DROP TABLE t»", "one SELECT"),
        ("«DELETE FROM t»", "one SELECT"),
    ],
)
def test_a_refusal_points_at_its_place(sql, reason):
    before, _, rest = sql.partition("«")
    with pytest.raises(SqlMistake) as refused:
        translated(before + rest.replace("»", ""))
    assert reason in refused.value.message
    first = before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1
    column_after = first[1] + rest.index("»")
    assert refused.value.line == first[0] and first[1] <= refused.value.column < column_after


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "1 + " * 5000 + "1" + " AS a",
        "SELECT " + "round(" * 12 + "x" + ", 1)" * 12 + " AS a FROM t",
    ],
)
def test_sql_past_all_bounds_is_refused(sql):
    with pytest.raises(SqlMistake, match="nested too deeply"):
        translated(sql)


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("SELECT count(*) AS n FROM t", [()]),
        ("WITH a AS (SELECT * FROM t) SELECT name FROM a WHERE x > 1", [(1, 2)]),
        (
            "SELECT a.id FROM t a WHERE EXISTS (SELECT * FROM t b WHERE b.day = a.day)",
            [(3,), (0, 3)],
        ),
        ("SELECT * EXCEPT (v, folded, x) FROM t", [(0, 1, 3)]),
    ],
)
def test_only_the_columns_that_matter_are_read(sql, columns):
    assert [scan.columns for scan in translated(sql).scans] == columns


def test_spark_gets_the_same_sql_without_its_comments_and_on_the_same_day():
    found = translated("SELECT id /* a */ FROM t WHERE day < current_date -- b")
    assert found.spark_sql == "SELECT id         FROM t WHERE day < DATE '2030-01-02'"
    assert found.uses_today and not translated("SELECT id FROM t").uses_today


def test_the_manual_lists_every_function():
    manual = (PROJECT / "docs/views.md").read_text()
    assert [n for n in (*FUNCTIONS, *AGGREGATES, *WINDOW_FUNCTIONS) if f"`{n}`" not in manual] == []
