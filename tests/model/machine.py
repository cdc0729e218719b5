"""A provider that changes access in every way, and recipients who then try every door."""

from copy import deepcopy

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from tests.model.access import BY_TENANT, ELSEWHERE
from tests.model.choices import (
    FILED,
    LAKE,
    PLACES,
    STORED,
    STORED_PEOPLE,
    tables,
)
from tests.model.console_steps import ConsoleSteps
from tests.model.file_steps import FileSteps
from tests.model.lake import TENANTS
from tests.model.transfer_steps import TransferSteps


class Provider(ConsoleSteps, FileSteps, TransferSteps):
    """Fails where the server and the model differ."""

    @initialize()
    def begin(self):
        sliced = {"tableDefaults": {"rowFilter": BY_TENANT}}
        self.model.put([FILED], {})
        self.model.put([FILED, "eu"], {"discover": LAKE})
        self.model.put([FILED, "eu", "b"], {"historyShared": False})
        self.start()
        self.put(((STORED,), {}), widen=False)
        self.put(((STORED, "eu"), sliced | {"discover": LAKE}), widen=False)
        self.put(((STORED, "eu", "a"), {"hideColumns": ["ssn"]}), widen=False)
        for name, tenant in zip(STORED_PEOPLE, TENANTS, strict=True):
            self.put_recipient(name, {"shares": [STORED], "properties": {"tenant": tenant}}, False)
        self.add_file(TENANTS[0])
        self.put_recipient(
            "ann", self.model.people["ann"].keys | {"shares": [STORED, FILED]}, False
        )
        self.save()

    @rule(table=tables, step=st.sampled_from(["append", "add_column", "drop_column"]))
    def commit(self, table, step):
        getattr(self.lake[table], step)()

    @rule(table=tables)
    def delete_a_row(self, table):
        self.lake[table].delete_a_row()

    @rule(table=tables, step=st.sampled_from(["replace_ssn", "rename_ssn"]))
    def rename(self, table, step):
        getattr(self.lake[table], step)()

    @invariant()
    def each_reaches_what_it_was_given_and_no_more(self):
        trail = self.admin.get("/trail", maxResults=1)["items"]
        state = (
            self.model.copy(),
            trail,
            self.commands,
            [len(t.versions) for t in self.lake.values()],
        )
        if state == self.crawled:  # The step did not apply.
            return
        self.crawled = state
        self.admin.get("/shares")  # The server catches up with the commands.
        self.model.releases = {
            (table["share"], table["schema"], table["name"]): table.get("columnsSince", {})
            for table in self.admin.items("/tables")
        }
        owners = {
            secret: person for person in self.model.people.values() for secret in person.secrets
        }
        for number, (secret, holder) in enumerate(self.holders.items()):
            person = owners.get(secret)
            is_admitted = bool(person) and ELSEWHERE not in person.keys.get("allowedIps", ())
            assert holder.is_admitted() == is_admitted, f"secret {number} is let in, or kept out"
            for place in PLACES:
                view = self.model.view(person.keys, place, self.lake) if person else None
                self._check(holder, person, place, view, f"secret {number} at {'.'.join(place)}")

    def _check(self, holder, person, place, view, where):
        latest = len(self.lake[place[2]].versions) - 1
        found = holder.crawl(".".join(place), sorted({1, latest - 1}))
        may = must = in_grace = set()
        if view:
            had = self.versions_had.setdefault((person.number, place), set())
            had.update(range(max(had, default=latest), latest + 1))
            may, must, in_grace = (
                view.cells,
                view.cells_at(-1),
                set().union(*map(view.cells_at, had)),
            )
        if person:  # A URL outlasts a commit that its policy no longer fits.
            terms, key = deepcopy((person.keys, self.model.layers(place))), (holder, place)
            if not view and key in self.last_terms and self.last_terms[key][0] == terms:
                found["earlier URLs"] -= self.last_terms[key][1]
            self.last_terms[key] = terms, may | in_grace
        for door, cells in found.items():
            # A read that began at an earlier version may be finished.
            allowed = may | in_grace if door in ("gateway", "iceberg", "earlier URLs") else may
            assert cells <= allowed, f"{where}: {door} leaks {sorted(cells - allowed)}"
            needed = set() if door == "earlier URLs" else may if door == "parquet" else must
            assert needed <= cells, f"{where}: {door} lacks {sorted(needed - cells)}"
