"""The product outside its checkout, with the newest dependencies."""

import json
import os
import shutil
import subprocess
import sys

import delta_sharing
import pytest
from packaging.version import Version

from tests.support.manual import PROJECT
from tests.support.pages import Visitor
from tests.support.processes import eventually


def call(*command, **options):
    subprocess.run(command, check=True, **options)


def wheel(folder):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", folder, PROJECT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes count too."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=PROJECT, text=True).split("\0"):
        if (PROJECT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, folder / name)
    call("git", "init", "-q", folder)
    call("git", "add", ".", cwd=folder)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-qm",
        "Copy",
        cwd=folder,
    )
    return f"git+{folder.as_uri()}"


def require_follow_alone(programs, url):
    """The extras bring `follow`, but not the official client and its old aiohttp."""
    frozen = subprocess.check_output([programs / "pip", "freeze"], text=True)
    versions = dict(line.split("==") for line in frozen.splitlines() if "==" in line)
    assert "delta-sharing" not in versions
    assert Version(versions["aiohttp"]) >= Version("3.14.1")
    follow = [programs / "sharing-server", "follow", url, "--available-now"]
    assert len(subprocess.check_output(follow).splitlines()) == 11


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_serves_tables(tmp_path, source):
    call(sys.executable, "-m", "venv", tmp_path / "env")
    install = (tmp_path / "env/bin/pip", "install", "--quiet", "--no-compile")
    call(*install, source(tmp_path / "source"))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    demo = subprocess.Popen(
        [tmp_path / "env/bin/sharing-server", "demo", "--port", "0"], cwd=tmp_path, env=env
    )
    try:
        profile = tmp_path / "profiles/demo.share"
        eventually(profile.exists, seconds=60)
        assert len(delta_sharing.load_as_pandas(f"{profile}#demo.shop.sales", limit=10)) == 10
        assert len(delta_sharing.load_as_pandas(f"{profile}#demo.shop.customers")) == 11
        changes = delta_sharing.load_table_changes_as_pandas(
            f"{profile}#demo.shop.customers", 1, use_delta_format=True
        )
        assert len(changes) == 5
        portal = Visitor(
            f"{json.loads(profile.read_text())['endpoint']}/portal/", profile.read_text()
        )
        assert "Customer 1" in portal.open("rows", name="demo.shop.customers").text
        assert portal.open("assets/site.css").status == 200
        if source is wheel:
            call(*install, f"{next(tmp_path.glob('source/*.whl'))}[all]")
            require_follow_alone(tmp_path / "env/bin", f"{profile}#demo.shop.customers")
    finally:
        demo.terminate()
        assert demo.wait(30) == 0
