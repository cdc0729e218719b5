"""Exports and backups, and their return at any later time."""

from hypothesis import strategies as st
from hypothesis.stateful import rule

from tests.model.access import merged
from tests.model.api_steps import ApiSteps
from tests.model.choices import (
    FILED,
    FILED_PERSON,
    PLACES,
    STORED,
    STORED_PEOPLE,
    stored_people,
)


class TransferSteps(ApiSteps):
    @rule()
    def save(self):
        name = f"saved-{next(self.numbers)}"
        for command in (("export", name), ("database", "backup", f"{name}.sqlite")):
            assert self._run(*command).status == 0
        # An import would move it into the database, which the model does not follow.
        (self.folder / name / f"recipients/{FILED_PERSON}.yaml").unlink(missing_ok=True)
        self.saved[name] = self.model.copy(), dict(self.void)

    @rule(which=st.integers(0, 3), prune=st.booleans(), widen=st.booleans())
    def import_a_folder(self, which, prune, widen):
        name = [*self.saved][which % len(self.saved)]
        saved, after = self.saved[name][0], self.model.copy()
        people = {n: person for n, person in saved.people.items() if n in STORED_PEOPLE}
        available = {STORED} & {*saved.shares, *(() if prune else after.shares)} | {FILED} & {
            *after.shares
        }
        flags = ["--replace", *["--prune"] * prune, *["--widen"] * widen]
        imported = self._run("import", name, *flags)
        if (
            not {share for person in people.values() for share in person.keys["shares"]}
            <= available
        ):
            assert imported.status == 1
            return
        if imported.status:
            assert not widen and "--widen" in imported.log, imported.log
            return
        before = self.model.copy()
        self._take_share(saved, prune)
        for name in STORED_PEOPLE:
            now, then = self.model.people.get(name), people.get(name)
            if now and (now.number != then.number if then else prune):
                self.model.remove_person(name)
            if then:
                self.model.put_person(name, then.keys, then.number)
                self.model.removed.discard(then.number)
                self._forget_void(then.number)
        if not widen:
            for name, person in people.items():
                assert person.number not in before.removed, "brought back a recipient"
                assert self._without_lost(before, name, person) == person.keys["shares"]
            self._require_named(before, saved)

    @rule(name=stored_people, by_restore=st.booleans())
    def go_back_after_a_rotation(self, name, by_restore):
        self.save()
        self.rotate(name)
        if by_restore:
            self.restore(-1, widen=False)
        else:
            self.import_a_folder(-1, prune=False, widen=False)

    @rule(which=st.integers(0, 3), widen=st.booleans())
    def restore(self, which, widen):
        name = [*self.saved][which % len(self.saved)]
        (saved, void_then), before = self.saved[name], self.model.copy()
        restored = self._run("database", "restore", f"{name}.sqlite", *["--widen"] * widen)
        if restored.status:
            assert not widen and "--widen" in restored.log, restored.log
            return
        self._take_share(saved, prune=True)
        for name in STORED_PEOPLE:
            now, then = self.model.people.get(name), saved.people.get(name)
            if now and not then:
                self.model.remove_person(name)
            elif now and now.number == then.number:
                shares = self._without_lost(before, name, then)
                # A grant of the config's share that is void is still written, then or now.
                was_named = FILED in then.keys["shares"] or (now.number, FILED) in void_then
                if was_named and FILED in now.keys["shares"]:
                    shares = sorted({*shares, FILED})
                self.model.put_person(name, then.keys | {"shares": shares}, now.number)
                if not was_named:
                    self._forget_void(now.number)
        if not widen:
            self._require_named(before, saved)

    def _forget_void(self, number):
        self.void.pop((number, FILED), None)

    def _take_share(self, saved, prune):
        is_new = STORED not in self.model.shares
        if STORED in saved.shares:
            self.model.put_whole_share(STORED, saved.shares[STORED])
            if is_new:
                self._has_returned(STORED)
        elif prune and not is_new:
            self._deleted((STORED,))

    def _without_lost(self, before, name, person):
        def is_lost(share):
            if name in before.people and share in before.people[name].keys["shares"]:
                return False
            has_returned = share not in before.shares and share in self.model.shares
            last = before.lost.get((name, share), ...)
            return last is not ... and not (has_returned and last == self.model.shares[share])

        return [share for share in person.keys["shares"] if not is_lost(share)]

    def _require_named(self, before, saved):
        named = self.model.copy()
        for place in sorted(
            {place[:n] for place in PLACES if place[0] == STORED for n in (1, 2, 3)}
        ):
            if named.find(place) is not None and (earlier := before.find(place)) is not None:
                named.put(place, merged(earlier, saved.find(place) or {}))
        had, has, meant = (m.offered(PLACES, self.lake) for m in (before, self.model, named))
        assert has <= had | meant, "opened what it did not name"
