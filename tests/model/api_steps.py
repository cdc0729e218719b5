"""Steps through the admin API."""

import json
from functools import partial

import requests
from hypothesis import strategies as st
from hypothesis.stateful import rule

from tests.model.access import ELSEWHERE, merged
from tests.model.choices import (
    FILED_PERSON,
    MOST_SECRETS,
    PLACES,
    RECIPIENT_KEYS,
    STORED,
    STORED_PEOPLE,
    changes_in,
    places_in,
    stored_people,
    tables,
)
from tests.model.deployment import Deployment


class ApiSteps(Deployment):
    @rule(change=changes_in(STORED), widen=st.sampled_from([False, False, True]))
    def put(self, change, widen):
        place, keys = change
        if len(place) == 1 or STORED in self.model.shares:
            self._write("PUT", place, keys, keys, widen)

    @rule(table=tables)
    def release(self, table):
        """Hides a column from a table's history, and then shows it, with a commit in between."""
        place = STORED, "eu", table
        self.patch((place, {"historyShared": True, "hideColumns": ["ssn"]}))
        self.lake[table].delete_a_row()
        self.patch((place, {"hideColumns": []}))

    @rule(place=places_in(STORED))
    def put_nothing(self, place):
        self.put((place, {}), widen=False)

    @rule(change=changes_in(STORED, removal=[None]))
    def patch(self, change):
        place, patch = change
        if (keys := self.model.find(place)) is not None:
            self._write("PATCH", place, patch, merged(keys, patch), widen=False)

    def _write(self, method, place, body, keys, widen):
        whole, named = self.model.copy(), self.model.copy()
        whole.put(place, keys)
        named.put(place, merged(self.model.find(place) or {}, body))
        is_named = self._is_named(whole, named)
        call = partial(
            self.admin.request,
            method,
            _path(place),
            self._as_sent(place, body),
            widen=str(widen).lower(),
        )
        foreseen, reply = call(dryRun="true"), call()
        if reply.status_code == 400:
            assert foreseen.status_code == 400 and "discover" in reply.text, reply.text
            return
        assert (reply.status_code == 409) == (foreseen.json()["needsWiden"] and not widen)
        if reply.status_code == 409:
            assert whole != named or any(map(self._is_begun(whole), PLACES)), reply.text
        else:
            assert reply.ok and (is_named or widen), f"opened what it did not name: {reply.text}"
            self.model = whole

    def _is_begun(self, after):
        """Tells the tables that are new, or of which a schema now discovers any."""

        def discovers(model, place):
            return bool((model.find(place[:2]) or {}).get("discover"))

        return lambda place: (
            (after.find(place) is not None and self.model.layers(place) is None)
            or discovers(after, place) > discovers(self.model, place)
        )

    def _is_named(self, whole, named):
        has_tenants = {place[0] for place in PLACES if self.model.is_filtered(place)}
        for place in PLACES:
            is_new = self.model.layers(place) is None and whole.layers(place) is not None
            is_whole = is_new and not (whole.is_filtered(place) or whole.is_exempt(place))
            if is_whole and place[0] in has_tenants and self._is_begun(whole)(place):
                return False
        before, given, meant = (m.offered(PLACES, self.lake) for m in (self.model, whole, named))
        return given <= before | meant

    @rule(place=places_in(STORED))
    def delete(self, place):
        if self.model.find(place) is not None:
            self.admin.delete(_path(place))
            self._deleted(place)

    @rule(name=stored_people, keys=RECIPIENT_KEYS, widen=st.booleans())
    def put_recipient(self, name, keys, widen):
        keys = keys | {"shares": [share for share in keys["shares"] if share in self.model.shares]}
        earlier = self.model.people.get(name)
        reply = self.admin.request("PUT", f"/recipients/{name}", keys, widen=str(widen).lower())
        loses_its_list = earlier and "allowedIps" in earlier.keys and "allowedIps" not in keys
        if loses_its_list and not widen:
            assert reply.status_code == 409, f"opened what it did not name: {reply.text}"
            return
        assert reply.ok, reply.text
        self.model.put_person(name, keys, next(self.numbers))
        for share in keys["shares"]:
            self.void.pop((self.model.people[name].number, share), None)
        if not earlier:
            self.rotate(name)

    @rule(name=stored_people)
    def remove_recipient(self, name):
        if name in self.model.people:
            self.admin.delete(f"/recipients/{name}")
            self.model.remove_person(name)

    @rule(name=st.sampled_from([*STORED_PEOPLE, FILED_PERSON]))
    def rotate(self, name):
        if name not in self.model.people or len(self.holders) > MOST_SECRETS:
            return
        if name == FILED_PERSON:
            profile = json.loads(
                self._recipient("rotate", name, "--grace", "0", "--profile-out", "-")
            )
        else:
            profile = self.admin.post(f"/recipients/{name}/rotate", grace=0)["profile"]
        self.model.people[name].secrets.clear()
        self._issued(name, profile)

    @rule(name=st.sampled_from([*STORED_PEOPLE, FILED_PERSON]))
    def invite(self, name):
        if name in self.model.people and len(self.holders) <= MOST_SECRETS:
            reply = requests.post(self.admin.post(f"/recipients/{name}/invitations")["url"])
            if ELSEWHERE not in self.model.people[name].keys.get("allowedIps", ()):
                self._issued(name, reply.json())


def _path(place):
    return "".join(
        f"/{k}/{n}" for k, n in zip(("shares", "schemas", "tables"), place, strict=False)
    )
