"""Every command, flag, key, route and Python name of a release is still there, and as it was."""

import inspect
from pkgutil import resolve_name

import pytest

from tests.release import surface
from tests.release.releases import RELEASES, recorded

# CHANGELOG.md has the upgrade step for each.
NEW_DEFAULTS = {"purgeDeletedRows": "None"}
RENAMED_ARGUMENTS = {"api.context:Service": ("site", "state")}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def then(request):
    return recorded(request.param, "surface")


@pytest.fixture
def now(tmp_path):
    return surface.describe(tmp_path)


def test_commands_and_flags(then, now):
    for command, flags in then["commands"].items():
        assert {flag: now["commands"][command].get(flag) for flag in flags} == flags, command
        added = now["commands"][command].keys() - flags.keys()
        assert not [flag for flag in added if now["commands"][command][flag]["required"]]


@pytest.mark.parametrize("file", ["config", "recipient"])
def test_keys_and_their_defaults(then, now, file):
    expected = {key: NEW_DEFAULTS.get(key.split(".")[-1], was) for key, was in then[file].items()}
    assert expected.keys() <= now[file].keys()
    # A key that was required may have become optional.
    defaults = {key: was for key, was in expected.items() if was != "required"}
    assert {key: now[file][key] for key in defaults} == defaults
    for key in now[file].keys() - then[file].keys():
        section = key.rpartition(".")[0]
        assert now[file][key] != "required" or (section and section not in then[file]), key


def test_routes(then, now):
    assert set(then["routes"]) <= set(now["routes"])
    assert set(then.get("adminRoutes", ())) <= set(now["adminRoutes"])


def test_public_python_names_take_the_same_arguments(then, now):
    released = {key.removeprefix("sharing_server."): each for key, each in then["python"].items()}
    public = released.keys() & now["python"].keys()
    assert len(public) > 20
    broken = {}
    for name in public:
        if (arguments := released[name]) is not None:
            arguments = arguments.replace(*RENAMED_ARGUMENTS.get(name, ("", "")))
            try:
                require_accepted(
                    inspect.signature(resolve_name(f"sharing_server.{name}")), arguments
                )
            except (TypeError, AssertionError) as error:
                broken[name] = repr(error)
    assert broken == {}


def require_accepted(signature, arguments):
    """Calls in the released form bind: with all arguments or the fewest, by place or by name."""
    words = arguments.split()
    places = [word.rstrip("=") for word in words if word[0] != "*"]
    keywords = {word[2:].rstrip("="): None for word in words if word.startswith("*,")}
    fewest = [word for word in words if word[0] != "*" and word[-1] != "="]
    needed = {word[2:]: None for word in words if word.startswith("*,") and word[-1] != "="}
    signature.bind(*fewest, **needed)
    bound = signature.bind(*places, **keywords).arguments
    assert [name for name in places if bound.get(name) != name] == [], "an argument has moved"
    marks = {word for word in words if word[0] == "*" and word[1] != ","}
    assert marks <= {str(each).partition(":")[0] for each in signature.parameters.values()}


@pytest.mark.parametrize(
    "changed",
    [
        lambda b, a=0, *, c=0: None,
        lambda a, b, *, c=0: None,
        lambda a, b=0: None,
        lambda a, b=0, *, c=0, d: None,
    ],
)
def test_a_changed_signature_is_noticed(changed):
    require_accepted(inspect.signature(lambda a, b=0, new=0, *, c=0: None), "a b= *,c=")
    with pytest.raises((TypeError, AssertionError)):
        require_accepted(inspect.signature(changed), "a b= *,c=")
