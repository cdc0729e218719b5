"""The code keeps to the table of packages in docs/architecture.md."""

import ast
import dataclasses
import re
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter

import pytest

from sharing_server.catalogs.registry import TableRegistry
from sharing_server.scan.granted_table import GrantedTable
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


ABOVE_THE_PLANNER = ("api", "doors", "push", "admin", "console", "cli")
GUARDED_PACKAGES = ("scan", "delta", "catalogs", "rewrite")
# All else in those packages could give a table's files or versions without the planner's checks.
OPEN_MODULES = (
    "catalogs.discovery",
    "catalogs.registry",
    "delta.actions",
    "delta.actions.file_batch",
    "delta.actions.file_set",
    "delta.actions.keys",
    "delta.configuration",
    "delta.index.leases",
    "delta.schema.arrow_types",
    "delta.schema.columns",
    "delta.schema.values",
    "delta.skipping.portable_bounds",
    "delta.skipping.predicate",
    "delta.statistics.json_stats",
    "delta.statistics.struct_stats",
    "rewrite.cluster",
    "rewrite.making",
    "rewrite.presentation",
    "rewrite.shown_schema",
    "rewrite.spec",
    "rewrite.tasks",
    "scan.commits",
    "scan.copy_plans",
    "scan.engines.files",
    "scan.engines.history",
    "scan.engines.snapshots",
    "scan.granted_table",
    "scan.id_order",
    "scan.own_changes",
    "scan.marks",
    "scan.planner",
    "scan.reader",
    "scan.recipes",
    "scan.rehearsal",
    "scan.remaking",
    "scan.results",
    "scan.spec",
    "scan.verdicts",
    "scan.versions",
    "scan.waiting",
)
OPEN_ATTRIBUTES = {
    "grant",
    "settings",
    "tables",
    "limits",
    "policy",
    "today",
    "names",
    "deadline",
    "rewriter",
    "reads",
    "attempt",
    "within",
    "without_deadline",
    "in_the_background",
    "require_url_access",
    "folders",
    "at",
    "wake_waiters",
    "catalog",
    "derived_place",
}


def guarded_attributes():
    """Those of the two objects from which a table's log can be reached."""
    fields = {field.name for field in dataclasses.fields(GrantedTable)}
    names = {*dir(GrantedTable), *dir(TableRegistry), *fields, "stores"}
    return {name for name in names if not name.startswith("_")} - OPEN_ATTRIBUTES


def ways_around_the_planner(tree):
    found, guarded = set(), guarded_attributes()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}." for alias in node.names):
                module = name.removeprefix("sharing_server.")
                is_open = module.startswith(tuple(f"{each}." for each in OPEN_MODULES))
                if module.partition(".")[0] in GUARDED_PACKAGES and not is_open:
                    found.add(module)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "at":
            found.update(re.findall(r"tables\.at", ast.unparse(node.func)))
        elif isinstance(node, ast.Attribute):
            is_private = node.attr[0] == "_" and ast.unparse(node.value) not in ("self", "cls")
            if node.attr in guarded or (
                is_private
                and node.attr in ("_selected", "_files", "_changes", "_snapshot", "_source")
            ):
                found.add(node.attr)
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
        "from sharing_server.scan.a_new_module import anything",
        "state.tables.at(location)",
        "request.granted.snapshot(None)",
        "state.tables.stores.folder(location)",
    ],
)
def test_a_way_around_the_planner_is_noticed(code):
    assert ways_around_the_planner(ast.parse(code))


def users_of(is_use):
    return {module for module, tree in trees().items() if any(map(is_use, ast.walk(tree)))}


def test_only_its_own_package_reaches_into_a_snapshots_log():
    def is_use(node):
        return (
            isinstance(node, ast.Attribute)
            and node.attr == "log"
            and ast.unparse(node) != "logger.log"
        )

    assert {module.split(".")[1] for module in users_of(is_use)} == {
        "delta",
        "follow",
    }  # A mirror's own.


def test_one_module_owns_the_pools():
    def is_use(node):
        name = getattr(node, "attr", None) or getattr(node, "id", None)
        return name in ("ThreadPoolExecutor", "run_in_executor", "to_thread")

    assert users_of(is_use) == {"sharing_server.threads"}


def test_only_row_filters_and_views_read_sql():
    readers = {module for module, names in imports().items() if "sqlglot" in names}
    others = {each for each in readers if not each.startswith("sharing_server.derived.views.sql.")}
    assert others == {"sharing_server.config.row_filter_sql"}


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


def test_no_two_classes_have_one_name():
    nodes = (node for tree in trees().values() for node in tree.body)
    names = Counter(n.name for n in nodes if isinstance(n, ast.ClassDef) and n.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == []
