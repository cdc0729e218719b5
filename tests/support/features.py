"""A hand-written table with all that a parquet-format client cannot read."""

import pyarrow as pa

from tests.support.logs import CHANGE_FEED, Log, mapped, masked, metadata, protocol, remove

SECRET = "planted-secret"


def nested(*fields):
    return {"type": "struct", "fields": list(fields)}


class People(Log):
    """Mapped, partitioned by country, with deletion vectors. All that `hides` hides holds SECRET.

    1: ids 1-3 in DE, 4-5 in the other country. 2: deletes 2. 3: drops `old`. 4: adds 6 and 7 in DE.
    """

    def __init__(self, root):
        self.fields = [
            mapped("id", "long", 1),
            mapped("name", "string", 2),
            mapped(f"email-{SECRET}", "string", 3),
            mapped("home", nested(mapped("city", "string", 5), mapped("street", "string", 6)), 4),
            mapped("country", "string", 7),
            mapped("old", "string", 8),
        ]
        self.fields[1]["metadata"]["delta.generationExpression"] = f"lower(`email-{SECRET}`)"
        super().__init__(root, protocol("deletionVectors", "columnMapping"), self.metadata())
        first = self.people("DE", {1: "Ada", 2: "Bo", 3: "Cy"})
        self.commit(first, self.people(f"FR-{SECRET}", {4: SECRET, 5: SECRET}))
        self.commit(remove(first), masked(first, self.vector([1])))
        self.fields.pop()
        self.commit(self.metadata())
        self.commit(self.people("DE", {6: "Di", 7: f"x{SECRET}"}))

    def metadata(self):
        settings = {"delta.columnMapping.mode": "name", "delta.constraints.c": f"x != '{SECRET}'"}
        return metadata(
            *self.fields, partition_by=["country"], configuration=CHANGE_FEED | settings
        )

    def people(self, country, names):
        secrets = [SECRET] * len(names)
        columns = {"col-1": list(names), "col-2": list(names.values()), "col-3": secrets}
        columns["col-4"] = pa.array([{"col-5": "Bonn", "col-6": SECRET}] * len(names))
        columns["col-8"] = [f"dropped {id}" for id in names]
        added = self.data(f"{country}/{SECRET}-{min(names)}", {"col-7": country}, **columns)
        bounds = f'{{"col-2":"{SECRET}","col-3":"{SECRET}"}}'
        added["add"]["stats"] = f'{{"numRecords":{len(names)},"maxValues":{bounds}}}'
        return added


HIDES = {
    "hideColumns": [f"email-{SECRET}", "home.street"],
    "rowFilter": "country = ${recipient.tenant} AND name NOT LIKE 'x%'",
}
