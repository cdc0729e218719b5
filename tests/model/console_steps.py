"""Steps through the console's forms."""

from hypothesis import strategies as st
from hypothesis.stateful import rule

from tests.model.access import BY_TENANT
from tests.model.choices import (
    PLACES,
    STORED,
    places_in,
    tables,
)
from tests.model.deployment import Deployment
from tests.model.lake import TENANTS
from tests.support.pages import column_field, console_of


class ConsoleSteps(Deployment):
    @rule(table=tables, meanwhile=st.booleans(), previews=st.booleans())
    def hide_in_the_console(self, table, meanwhile, previews):
        place, columns = (STORED, "eu", table), dict(self.lake[table].columns)
        anybody = {"shares": [STORED], "properties": {"tenant": TENANTS[0]}}
        view, keys = self.model.view(anybody, place, self.lake), self.model.find(place)
        if not view or keys is None:
            return
        shown = (view.listed or {*columns}) - view.hidden
        if not (chosen := shown & self.lake[table].ever_named("ssn")):
            return
        form = console_of(self.server).open("edit-table", name=".".join(place))
        choices = {column_field(columns[column]): "hidden" for column in chosen}
        if meanwhile:
            self.lake[table].add_column()
        form = form.submit(choices, preview="1") if previews else form
        assert "Saved" in form.submit(choices).confirm().text
        keys["columns"] = sorted(columns[column] for column in shown - chosen)

    @rule(place=places_in(STORED), filter=st.sampled_from(["", BY_TENANT]), confirms=st.booleans())
    def filter_in_the_console(self, place, filter, confirms):
        if (keys := self.model.find(place)) is None:
            return
        console, after = console_of(self.server), self.model.copy()
        if len(place) == 3:
            form, changed = console.open("edit-table", name=".".join(place)), after.find(place)
        else:
            page, query = (("edit-share", {}), ("edit-schema", {"share": place[0]}))[len(place) - 1]
            form, keys = console.open(page, name=place[-1], **query), keys.get("tableDefaults", {})
            changed = after.find(place).setdefault("tableDefaults", {})
        if keys.get("rowFilter", "") == filter:
            return
        changed.update(rowFilter=filter) if filter else changed.pop("rowFilter")
        page = form.submit(rowFilter=filter)
        if "Confirm the change" not in page.text and "Saved" in page.text:
            assert after.offered(PLACES, self.lake) <= self.model.offered(PLACES, self.lake)
        elif "Confirm the change" in page.text and confirms:
            page = page.confirm()
        if "Saved" in page.text:
            self.model = after
