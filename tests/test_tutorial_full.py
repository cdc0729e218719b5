"""The tutorial, the guide and the admin API's page, block by block, as a reader would run them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

from tests.support.administered import ADMIN
from tests.support.manual import PROJECT, examples
from tests.support.minio import free_port


def printed_by(language, code, folder, **env):
    env = os.environ | env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", code] if language == "sh" else ["python", "-c", code]
    done = subprocess.run(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def steady(text):
    """Without times, and without sizes and counts that follow the versions of libraries."""
    return re.sub(r"\d{4}-\d\d-\d\dT\S+Z|\d[\d,]*\d", "N", text).split()


def test_the_tutorial(start, tmp_path):
    assert follow_page("docs/tutorial.md", start, tmp_path, first_block=1) == "Removed acme.\n"


def test_the_guide_for_tenants(start, tmp_path):
    assert follow_page("docs/tenants.md", start, tmp_path).startswith("changes:")


def follow_page(name, start, tmp_path, first_block=0):
    """Runs a page's blocks, checks what they print, and gives what the last has printed."""
    port, printed = free_port(), ""
    page = (PROJECT / name).read_text()
    page = page.replace("8080", str(port)).replace("8081", str(port + 1))
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    for language, code in blocks[first_block:]:
        if language == "text":
            assert steady(printed) == steady(code), printed
        elif language == "yaml":
            (tmp_path / "config.yaml").write_text(code)
        elif code.startswith("sharing-server serve"):
            start(*shlex.split(code)[1:])
        else:
            printed = printed_by(language, code, tmp_path)
    return printed


def test_the_pages_on_the_admin_api_and_the_database(administered, tmp_path):
    write_deltalake(tmp_path / "lake/orders", pa.table({"id": [41]}))
    server = administered.serve()
    script = "".join(examples("docs/administration.md", "sh"))
    for section in ("The database", "Upgrading"):
        script += "".join(examples("docs/deployment.md", "sh", section))
    script = script.replace("http://127.0.0.1:8081", server.admin.origin).replace(
        "s3://", f"{tmp_path}/"
    )
    printed = printed_by(
        "sh", script, tmp_path, ADMIN_TOKEN=ADMIN, SHARING_SERVER_ADMIN_TOKEN=ADMIN
    )
    assert '"sample":[{"id":41}]' in printed and "Imported 1 share" in printed
