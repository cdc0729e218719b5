"""The code keeps to the table of packages in docs/architecture.md."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter

import pytest

from tests.support.manual import PROJECT


def rows_of_packages():
    layout = (PROJECT / "docs/architecture.md").read_text().partition("## Layout")[2]
    cells = re.findall(r"^\| (`.*?) \|", layout.partition("\n## ")[0], re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


@cache
def trees(pattern="[!_]*.py"):
    return {
        ".".join(path.relative_to(PROJECT).with_suffix("").parts): ast.parse(path.read_text())
        for path in (PROJECT / "sharing_server").rglob(pattern)
    }


def imports():
    """What each module imports, by dotted names."""
    found = {}
    for path, tree in trees().items():
        names = found[path] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names.update([node.module, *(f"{node.module}.{a.name}" for a in node.names)])
    return found


@pytest.mark.slow
def test_a_package_imports_only_from_the_rows_below_it():
    rows, modules = rows_of_packages(), imports()
    assert {module.split(".")[1] for module in modules} == rows.keys()
    for module, names in modules.items():
        own = module.split(".")[1]
        for other in {name.split(".")[1] for name in names & modules.keys()} - {own}:
            assert rows[other] > rows[own], f"{module} imports {other}"


def test_no_modules_import_each_other():
    TopologicalSorter(imports()).prepare()  # Raises CycleError.


def test_only_the_outer_packages_serve_http():
    users = {module.split(".")[1] for module, names in imports().items() if "aiohttp.web" in names}
    assert users == {"api", "console"}


ABOVE_THE_PLANNER = ("api", "protocol", "iceberg", "gateway", "export", "admin", "console", "cli")
# Through these, code could get at a table's files or versions without the planner's checks.
WAYS_AROUND = {
    "modules": (
        "delta.log",
        "delta.snapshot",
        "delta.table",
        "delta.changes",
        "policy.confinement",
        "scan.sources",
        "scan.ranges",
    ),
    "attributes": {
        "delta_table",
        "latest_snapshot",
        "last_readable",
        "snapshot",
        "snapshot_again",
        "history",
        "whole_history",
        "stores",
        "folder",
        "_selected",
        "_files",
        "_changes",
    },
}


def ways_around_the_planner(tree):
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}." for alias in node.names):
                found |= {
                    m for m in WAYS_AROUND["modules"] if name.startswith(f"sharing_server.{m}.")
                }
        elif isinstance(node, ast.Attribute) and node.attr in WAYS_AROUND["attributes"]:
            found.add(node.attr)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("at", "watcher"):
            found.add(node.func.attr)
    return found


def test_routes_and_commands_get_files_only_from_the_planner():
    for module, tree in trees().items():
        if module.split(".")[1] in ABOVE_THE_PLANNER:
            assert not ways_around_the_planner(tree), module


@pytest.mark.parametrize(
    "code",
    [
        "from sharing_server.delta.log.delta_log import DeltaLog",
        "from sharing_server.delta import changes",
        "state.tables.at(location)",
        "request.granted.snapshot(None)",
        "state.tables.stores.folder(location)",
    ],
)
def test_a_way_around_the_planner_is_noticed(code):
    assert ways_around_the_planner(ast.parse(code))


def test_packages_modules_and_public_classes_have_docstrings():
    for module, tree in (trees() | trees("__init__.py")).items():
        classes = [n for n in tree.body if isinstance(n, ast.ClassDef) and n.name[0] != "_"]
        for node in (tree, *classes):
            assert ast.get_docstring(node), f"{module} {getattr(node, 'name', '')}"


def test_the_tests_folders_mirror_the_source():
    across_packages = {"engines", "fuzz", "model", "release", "soak", "spark", "support"}
    for path in (PROJECT / "tests").rglob("test_*.py"):
        folder = path.parent.relative_to(PROJECT / "tests")
        assert across_packages & set(folder.parts) or (PROJECT / "sharing_server" / folder).is_dir()
