"""Usage: python -m tests.versions lowest|newest

Runs the quick tests on the lowest or the newest dependencies that pyproject.toml allows, in an
environment of their own. Test tools keep their pinned versions.
"""

import subprocess
import sys
import tomllib
import venv
from importlib.metadata import version

from packaging.requirements import Requirement

from tests.support.manual import PROJECT

TOOLS = (
    *("pytest", "pytest-aiohttp", "pytest-asyncio", "pytest-timeout", "pytest-xdist"),
    *(
        "hypothesis",
        "fastavro",
        "openpyxl",
        "PyYAML",
        "delta-sharing",
        "google-cloud-storage",
        "azure-storage-file-datalake",
    ),
)


def declared():
    """But for PySpark, which no quick test uses."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = (text for extra in project["optional-dependencies"].values() for text in extra)
    requirements = map(Requirement, (*project["dependencies"], *extras))
    return [each for each in requirements if each.name not in (project["name"], "pyspark")]


def at_its_floor(requirement):
    (floor,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return Requirement(str(requirement).replace(str(requirement.specifier), f"=={floor}"))


if __name__ == "__main__":
    (which,) = sys.argv[1:]
    wanted = {"lowest": [*map(at_its_floor, declared())], "newest": declared()}[which]
    folder = PROJECT / "build" / which
    venv.create(folder, clear=True, with_pip=True)

    def python(*arguments):
        subprocess.run([folder / "bin/python", "-m", *map(str, arguments)], check=True, cwd=PROJECT)

    install = ("pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts")
    python(*install, *(f"{tool}=={version(tool)}" for tool in TOOLS))
    # In a step of its own, so that no test tool holds a dependency back or up.
    python(*install, "--upgrade", *wanted)
    python(*install, "--no-deps", "--editable", PROJECT)
    python("pip", "list", "--format", "freeze")
    python("pytest", "-n", 2, "-m", "not slow")
