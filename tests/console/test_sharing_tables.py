"""Adding tables and editing them: each page says what is so, in the provider's words."""

import ast
import re
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import sharing_server
from sharing_server.console.provider.wording import for_the_provider
from tests.support.administered import ids, table_path
from tests.support.pages import column_field, console_of
from tests.support.processes import eventually

pytestmark = pytest.mark.slow

PEOPLE = "open.d.people"


class Lake:
    """A table of people, a share that acme has, and a console."""

    def __init__(self, provider):
        self.provider, self.folder = provider, provider.folder / "lake"
        self.people = self.write("people")
        self.server, self.acme = provider.serve_sales(maskKey="k" * 32)
        self.admin, self.console = self.server.admin, console_of(self.server)
        self.admin.put("/shares/open")
        self.admin.patch("/recipients/acme", shares=["open"], properties={"region": "north"})

    def write(self, name, *without):
        days = pa.array([0, 1], pa.date32())
        rows = pa.table({"id": [1, 2], "name": ["a", "b"], "day": days, "pay": [7, 8]})
        write_deltalake(self.folder / name, rows.drop_columns([*without]))
        return str(self.folder / name)

    def edit(self, **keys):
        self.admin.call("PUT", table_path(PEOPLE), {"location": self.people} | keys, widen="true")
        return self.console.open("edit-table", name=PEOPLE)


@pytest.fixture
def lake(administered):
    return Lake(administered)


def saved(page):
    page = page.confirm() if "Confirm the change" in page.text else page
    assert "Saved" in page.text, page.text[:400]


def test_names_that_clash_are_named_and_marked(lake):
    lake.edit(formerNames=["staff"])
    others = [lake.write(name) for name in ("a/PEOPLE", "a/staff", "a/x", "b/x", "a/free")]
    form = lake.console.open("add-tables", share="open", location=lake.folder / "a")
    page = form.submit({f"table-{n}": each for n, each in enumerate(others, 10)})
    assert page.status == 409 and "Nothing was done. There is a table PEOPLE in d" in page.text
    assert "would be named x" in page.text
    assert sorted(page.fields[name] for name in page.marked) == sorted(others[:4])
    assert "Added" in page.submit(dict.fromkeys(page.marked, "")).confirm().text
    assert ids(lake.acme, "open.d.free") == [1, 2]


def test_discovered_tables_are_counted_and_a_missing_folder_is_reported(lake):
    lake.admin.put("/shares/open/schemas/d", discover=str(lake.folder))
    assert re.search(r"\bopen 1 1\b", lake.console.open("shares").text)
    assert "discover is missing" not in lake.console.open("failing-tables").text
    reply = lake.admin.put("/shares/open/schemas/d", discover=str(lake.folder / "typo"))
    for text in (
        *reply["warnings"],
        lake.console.open("share", name="open").text,
        lake.console.open("failing-tables").text,
    ):
        assert "discover is missing" in text and "typo" in text and "no tables yet" not in text


def test_a_new_location_and_a_property_are_checked_against_the_table(lake):
    form = lake.edit(hideColumns=["pay"])
    for place, words in (
        (lake.write("narrow", "pay"), "does not fit the table at this location"),
        (str(lake.folder / "missing"), "You must correct"),
    ):
        page = form.submit(location=place)
        assert page.marked == ["location"] and words in page.text
    saved(form.submit(location=lake.write("twin")))

    question = lake.edit().submit(rowFilter="id = ${recipient.region}")
    misfit = f"acme cannot read {PEOPLE}"
    assert misfit in question.text
    saved(question)
    assert lake.acme.query(PEOPLE).status == 403
    assert misfit in lake.console.open("table-facts", name=PEOPLE).text
    assert misfit in lake.console.open("recipient-misfits", name="acme").text


@pytest.mark.parametrize("owner", ["/shares/open", "/shares/open/schemas/d"])
def test_the_editor_shows_what_defaults_put_in_force(lake, owner):
    on = {"historyShared": True, "simplifyTypes": True, "purgeDeletedRows": True}
    for restriction in ({"hideColumns": ["pay"]}, {"columns": ["id", "name", "day"]}):
        defaults = on | restriction | {"maskColumns": {"name": "hash"}, "historyWindow": "30d"}
        lake.admin.call("PUT", owner, {"tableDefaults": defaults}, widen="true")
        form = lake.edit()
        assert form.fields["historyShared"] == form.fields["simplifyTypes"] == "on"
        assert "keeps the default, 30d" in form.text and "say: keep them back" in form.text
        assert ("Are shared" in form.text) == ("columns" not in restriction)
        saved(form.submit(onlyListed="on"))
        assert lake.admin.get(table_path(PEOPLE))["columns"] == ["id", "name", "day"]
        (row, _) = lake.acme.rows(PEOPLE)
        assert {*row} == {"id", "name", "day"} and row["name"] not in "ab"


def test_what_is_served_from_a_place_that_is_no_longer_allowed_can_only_be_narrowed(lake):
    lake.write("found/t")
    lake.admin.put("/shares/open/schemas/f", discover=str(lake.folder / "found"))
    lake.edit(hideColumns=["pay"])
    lake.provider.config["admin"]["allowedLocations"] = ["elsewhere"]
    lake.provider.save()
    eventually(lambda: "elsewhere" in str(lake.admin.items("/storage")))

    for page, query in (
        ("edit-table", {"name": PEOPLE}),
        ("edit-schema", {"share": "open", "name": "f"}),
        ("edit-table", {"name": "open.f.t"}),
    ):
        saved(lake.console.open(page, **query).submit(rowFilter="id = 1"))
    assert ids(lake.acme, PEOPLE) == ids(lake.acme, "open.f.t") == [1]
    saved(lake.console.open("edit-schema", share="open", name="d").submit(hideColumns="day"))
    widened = lake.console.open("edit-table", name=PEOPLE).submit(rowFilter="")
    assert widened.status == 400 and "can only be narrowed" in widened.text
    for name, place in (("open.d.twin", lake.people), (PEOPLE, str(lake.folder / "found/t"))):
        assert "outside" in lake.admin.refusal(400, "PUT", table_path(name), {"location": place})


def test_the_editors_words(lake):
    form = lake.edit(window={"column": "day", "last": "7d"})
    options = dict(
        re.findall(r'name="(column-\w+)">.*?"blank" >(.*?)<', form.reply.text, re.DOTALL)
    )
    assert options[column_field("name")] == "Only empty values"
    assert options[column_field("pay")] == "Only nulls"
    assert "something is missing" in (text := form.submit(rowFilter="name ==").text)
    assert "class" not in text
    assert form.fields["windowDays"] == "7"
    saved(form.submit(windowColumn=""))
    assert "window" not in lake.admin.get(table_path(PEOPLE))
    assert lake.edit().submit(windowDays="7").marked == ["windowColumn"]

    lake.edit(hideColumns=["typo"])
    for page in ("table-facts", "health"):
        text = lake.console.open(page, name=PEOPLE).text
        assert "the policy does not fit" in text and "provider" not in text


def test_no_message_about_a_table_sends_the_provider_to_the_provider():
    root = Path(sharing_server.__file__).parent
    packages = ("catalogs", "delta", "derived", "policy", "rewrite", "rows", "scan", "storage")
    messages = [
        node.value
        for package in packages
        for file in (root / package).rglob("*.py")
        if "provider" in (source := file.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant)
        and re.search("(?i)the provider ", f"{node.value} ".replace(".", " "))
    ]
    assert len(messages) > 50
    pattern = "(?i)(ask|tell) the provider|the provider (must|can|has)"
    assert [each for each in map(for_the_provider, messages) if re.search(pattern, each)] == []
