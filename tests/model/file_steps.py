"""Edits of files, which a server sees as they are made or only once it has started again."""

import json

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.model.choices import (
    FILED,
    FILED_PERSON,
    MOST_SECRETS,
    changes_in,
    places_in,
)
from tests.model.deployment import Deployment
from tests.model.lake import TENANTS


class FileSteps(Deployment):
    @rule(change=changes_in(FILED), is_watched=st.booleans())
    def edit_the_config(self, change, is_watched):
        place, keys = change
        if "exclude" in keys and "discover" not in keys:
            return
        if FILED not in self.model.shares:
            self.model.put([FILED], {})
        self.model.put(place, keys)
        self._has_returned(FILED)
        self._apply_files(is_watched)

    @rule(place=places_in(FILED), is_watched=st.booleans())
    def delete_in_the_config(self, place, is_watched):
        if self.model.find(place) is not None:
            self.last_filed = self.model.copy().shares[FILED]
            if len(place) == 1:
                self._void(FILED)
            self.model.delete(place)
            if len(place) > 1:
                self._has_returned(FILED)
            self._apply_files(is_watched)

    @precondition(lambda self: self.last_filed)
    @rule(is_watched=st.booleans())
    def roll_the_config_back(self, is_watched):
        self.model.put_whole_share(FILED, self.last_filed)
        self._has_returned(FILED)
        self._apply_files(is_watched)

    @rule(tenant=st.sampled_from(TENANTS))
    def add_file(self, tenant):
        """In the place of any earlier one."""
        if len(self.holders) > MOST_SECRETS:
            return
        if FILED_PERSON in self.model.people:
            (self.folder / f"recipients/{FILED_PERSON}.yaml").unlink()
            self.model.remove_person(FILED_PERSON)
        keys = {"shares": sorted(self.model.shares), "properties": {"tenant": tenant}}
        flags = [f"--share={share}" for share in keys["shares"]]
        profile = self._recipient(
            "add", FILED_PERSON, *flags, f"--property=tenant={tenant}", "--profile-out", "-"
        )
        self.model.put_person(FILED_PERSON, keys, next(self.numbers))
        self._issued(FILED_PERSON, json.loads(profile))

    @rule()
    def restart(self):
        self._apply_files(is_watched=False)
