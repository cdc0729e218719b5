"""A view keeps its log while only its layout changes, and never when its meaning may have."""

import pytest

from sharing_server.config.views import ViewSettings
from sharing_server.shares.view_locations import view_location


def log_of(sql):
    view = ViewSettings.from_values({"sql": sql, "tables": {"t": "s3://lake/t"}}, None)
    return view_location(view).bucket


def test_the_name_of_a_stored_log_never_changes():
    sql = "SELECT k, 1.5D * sum(t.x) AS `a b` FROM t WHERE s <> 'x' GROUP BY 1"
    assert log_of(sql) == "016b6c2689d4c8fb02f1b6b0f8a33ca5"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT k FROM t GROUP BY k", "SELECT k\r\nFROM t\tGROUP\n  BY k ;"),
        ("SELECT a=-1,f(b)", "SELECT a = - 1, f( b )"),
        ("SELECT a, 'x'", "-- It's new.\nSELECT a /* isn't * it */, 'x' -- "),
        (r"SELECT r'\', a", r"SELECT r'\',  a"),
    ],
)
def test_layout_and_comments_do_not_count(one, other):
    assert log_of(one) == log_of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("SELECT 'a b'", "SELECT 'a  b'"),
        ("SELECT `a b`", "SELECT `a  b`"),
        ("SELECT '--a'", "SELECT '--b'"),
        ("SELECT 'a''b'", "SELECT 'a' 'b'"),
        (r"SELECT 'a\' b'", r"SELECT 'a\'  b'"),
        (r"SELECT r'\', 'a b'", r"SELECT r'\', 'a  b'"),
        ("SELECT 1L", "SELECT 1 L"),
        ("SELECT 1e-5", "SELECT 1e - 5"),
        ("SELECT a - -b", "SELECT a --b"),
        ("SELECT /* /* */ ' */ 'a b' --'", "SELECT /* /* */ ' */ 'a  b' --'"),
        ("SELECT a -- \\\n, b", "SELECT a --\n, b"),
    ],
)
def test_all_else_counts(one, other):
    assert log_of(one) != log_of(other)
