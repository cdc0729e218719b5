"""What the steps choose from. A place is the names of a share, a schema or a table."""

from hypothesis import strategies as st

from tests.model.access import BY_TENANT, ELSEWHERE
from tests.model.lake import TENANTS

STORED, FILED = "app", "filed"
"""The database's share, and the config's."""
STORED_PEOPLE, FILED_PERSON = ("ann", "bob"), "fay"
PLACES = [
    *((STORED, "eu", table) for table in "abc"),
    (STORED, "us", "c"),
    *((FILED, "eu", table) for table in "bc"),
]
LAKE = "the lake"
MOST_SECRETS = 7


def _some_of(**keys):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in keys.items()})


def _keys_for(place, removal=()):
    """With a `removal` of None, for a merge patch."""
    policy = {"rowFilter": [BY_TENANT, "id IS NOT NULL"], "hideColumns": [["ssn"], []]}
    policy = {key: [*values, *removal] for key, values in policy.items()}
    if len(place) == 3:
        return _some_of(**policy, historyShared=[True, False])
    others = {"exempt": [["eu.b"], ["us.c"], []]}
    if len(place) == 2:
        others = {"discover": [LAKE, *removal], "exclude": [["c"], []]}
    keys = {key: st.sampled_from(values) for key, values in others.items()}
    return st.fixed_dictionaries({}, optional=keys | {"tableDefaults": _some_of(**policy)})


def places_in(share):
    return st.sampled_from(
        sorted({p[:n] for p in PLACES if p[0] == share for n in (1, 2, 3)}, reverse=True)
    )


def changes_in(share, removal=()):
    return places_in(share).flatmap(
        lambda place: st.tuples(st.just(place), _keys_for(place, removal))
    )


RECIPIENT_KEYS = st.fixed_dictionaries(
    {"shares": st.sampled_from([[STORED, FILED], [STORED], [FILED]])},
    optional={
        "properties": st.sampled_from([{"tenant": tenant} for tenant in TENANTS]),
        "allowedIps": st.sampled_from([["127.0.0.0/8"], [ELSEWHERE]]),
    },
)
stored_people, tables = st.sampled_from(STORED_PEOPLE), st.sampled_from("abc")
