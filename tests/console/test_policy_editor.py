"""The policy editor stores what it showed, and asks before it lifts anything."""

import pytest

from tests.support.administered import table_path
from tests.support.logs import Log, field, mapped, metadata, protocol
from tests.support.pages import column_field, console_of

PEOPLE = "sales.eu.people"
MAPPED = {"delta.columnMapping.mode": "name"}
pytestmark = pytest.mark.slow


class Editing:
    """A table of people in a share of acme's, and a console."""

    def __init__(self, provider):
        self.columns = [mapped("id", "long", 1), mapped("ssn", "string", 2)]
        self.log = Log(provider.folder / "lake/people", protocol("columnMapping"), self.metadata())
        self.log.commit(self.log.data("a", **{"col-1": [1], "col-2": ["123-45"]}))
        self.lake = provider.folder / "lake"
        self.server = provider.serve()
        self.admin, self.console = self.server.admin, console_of(self.server)
        self.admin.put("/shares/sales")
        self.acme = self.server.with_token(
            self.admin.onboard("acme", shares=["sales"], properties={"id": 1})
        )

    def metadata(self):
        return metadata(*self.columns, configuration=MAPPED)

    def open(self, **keys):
        self.admin.call("PUT", table_path(PEOPLE), {"location": str(self.log)} | keys, widen="true")
        return self.console.open("edit-table", name=PEOPLE)

    def add_column(self, name):
        self.columns.append(mapped(name, "string", len(self.columns) + 1))
        self.log.commit(self.metadata())

    def take_away(self):
        self.log.root.rename(self.lake / "away")

    def bring_back(self):
        (self.lake / "away").rename(self.log.root)

    def shared_columns(self):
        return [*self.acme.rows(PEOPLE)[0]]


@pytest.fixture
def editing(administered):
    return Editing(administered)


def test_a_choice_is_kept_while_the_table_does_not_open(editing):
    form = editing.open()
    editing.take_away()
    refused = form.submit({column_field("ssn"): "hidden"})
    assert refused.status == 503 and "Nothing was done" in refused.text
    editing.bring_back()
    assert "Saved" in refused.submit().confirm().text
    assert editing.shared_columns() == ["id"]


def test_a_choice_for_a_column_that_was_renamed_meanwhile_is_not_lost(editing):
    form = editing.open()
    editing.columns[1]["name"] = "tax_id"
    editing.log.commit(editing.metadata())
    refused = form.submit({column_field("ssn"): "hidden"})
    assert refused.status == 400 and "no longer has ssn" in refused.text
    assert "Saved" in refused.submit().confirm().text
    assert editing.shared_columns() == ["id"]


def test_save_stores_what_the_preview_showed_of_a_table_that_was_missing(editing):
    editing.take_away()
    form = editing.open(hideColumns=["ssn"])
    editing.bring_back()
    preview = form.submit(preview="1", recipient="acme")
    assert "123-45" not in preview.text and preview.fields[column_field("ssn")] == "hidden"
    [shown] = editing.admin.items("/trail", action="table.read")
    assert (shown["actor"], shown["subject"], shown["after"]["recipient"]) == (
        "ops",
        PEOPLE,
        "acme",
    )
    assert "Saved" in preview.submit().text
    assert editing.shared_columns() == ["id"]


@pytest.mark.parametrize("previews", [True, False])
@pytest.mark.parametrize("keys", [{"columns": ["id", "ssn"]}, {}])
def test_columns_that_are_added_during_or_after_an_edit_stay_private(editing, keys, previews):
    form, choice = editing.open(**keys), {column_field("ssn"): "last4"}
    editing.add_column("card")
    form = form.submit(choice, preview="1", recipient="acme") if previews else form
    assert "Saved" in form.submit(choice).confirm().text
    editing.add_column("iban")
    assert editing.acme.rows(PEOPLE) == [{"id": 1, "ssn": "****3-45"}]


def test_every_lift_is_asked_about_even_for_nobody(editing):
    keys = {"hideColumns": ["ssn"], "rowFilter": "id = ${recipient.id}", "historyShared": True}
    form = editing.open(**keys, historyWindow="30d")
    at_once = form.submit(
        {column_field("ssn"): "shown"}, historyShared="", historyWindow="", rowFilter=""
    )
    for words in ("ssn is no longer hidden", "row filter", "streams stop"):
        assert words in at_once.text
    editing.admin.delete("/recipients/acme")
    assert "history older than 30d is shared" in form.submit(historyWindow="").text
    assert "replaced by id > 0" in form.submit(rowFilter="id > 0").text
    assert editing.admin.get(table_path(PEOPLE)).items() >= keys.items()
    assert "history is shared" in editing.open().submit(historyShared="on").text


def test_an_unchanged_save_of_a_discovered_table_changes_nothing(editing):
    for schema in ("eu", "us"):
        editing.admin.put(f"/shares/sales/schemas/{schema}", discover=str(editing.lake))
    trail = editing.admin.items("/trail")
    assert "Saved" in editing.console.open("edit-table", name=PEOPLE).submit().text
    assert editing.admin.items("/trail") == trail
    assert editing.acme.rows("sales.us.people") == editing.acme.rows(PEOPLE) != []

    editing.console.open("remove-table", name=PEOPLE).confirm()
    assert editing.admin.get("/shares/sales/schemas/eu")["exclude"] == ["people"]
    assert [editing.acme.query(f"sales.{s}.people").status for s in ("eu", "us")] == [404, 200]


def test_a_name_with_a_period_is_hidden_and_no_warning_is_false(editing):
    struct = {"type": "struct", "fields": [field("b", "string"), field("city", "string")]}
    editing.log = log = Log(
        editing.lake / "dots",
        protocol(),
        metadata(field("id", "long"), field("a.b", "string"), field("a", struct)),
    )
    log.commit(log.data("a", id=[1], a=[{"b": "inner", "city": "Ulm"}], **{"a.b": ["outer"]}))
    assert "Saved" in editing.open().submit({column_field("a.b"): "hidden"}).confirm().text
    assert editing.acme.rows(PEOPLE) == [{"id": 1, "a": {"city": "Ulm"}}]

    for keys in (
        {"columns": ["id", "a.*"]},
        {"columns": ["id", "a.city"]},
        {"hideColumns": ["a.b"]},
    ):
        question = editing.open(**keys).submit({column_field("id"): "blank"})
        assert "id gets the mask" in question.text and "no longer hidden" not in question.text


def test_defaults_exemptions_and_discover_are_edited_in_forms(editing):
    console, acme = editing.console, editing.acme
    console.open("edit-share", name="sales").submit(hideColumns="ssn")
    schema = console.open("edit-schema", share="sales").submit(
        name="eu", discover=str(editing.lake)
    )
    assert "Saved" in schema.confirm().text and editing.shared_columns() == ["id"]

    assert (
        "no column tennant"
        in console.open("edit-share", name="sales").submit(rowFilter="tennant = 1").text
    )
    question = console.open("edit-table", name=PEOPLE).submit(exempt="on")
    assert "ssn is no longer hidden" in question.text and editing.shared_columns() == ["id"]
    question.confirm()
    assert editing.shared_columns() == ["id", "ssn"]
    form = console.open("edit-share", name="sales")
    assert form.fields["exempt"] == "eu.people"
    form.submit(exempt="").confirm()
    assert editing.shared_columns() == ["id"]

    console.open("edit-schema", share="sales", name="eu").submit(exclude="peo*").confirm()
    assert acme.query(PEOPLE).status == 404
