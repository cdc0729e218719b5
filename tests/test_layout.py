"""The code keeps to the table of packages in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter

from tests.support.manual import PROJECT


def rows_of_packages():
    layout = (PROJECT / "docs/architecture.md").read_text().partition("## Layout")[2]
    cells = re.findall(r"^\| (`.*?) \|", layout.partition("\n## ")[0], re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imports():
    """What each module imports, by dotted names."""
    found = {}
    for path in (PROJECT / "sharing_server").rglob("[!_]*.py"):
        names = found[".".join(path.relative_to(PROJECT).with_suffix("").parts)] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names.update([node.module, *(f"{node.module}.{a.name}" for a in node.names)])
    return found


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
    assert users == {"api"}
