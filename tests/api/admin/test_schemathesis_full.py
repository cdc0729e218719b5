"""Schemathesis holds the admin API to its own OpenAPI document."""

import subprocess
import sys

from tests.support.administered import ADMIN

# Left out are the checks that every body which the schema allows is accepted, and every other
# refused. A location must also be allowed; and as in YAML, one value may stand for a list of one.
CHECKS = (
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_headers_conformance", "response_schema_conformance", "unsupported_method"),
    *("use_after_free", "ignored_auth"),
)
NAMES = {"share": "sales", "schema": "eu", "table": "orders", "recipient": "acme"}


def test_the_api_keeps_to_its_document(administered, tmp_path):
    server, _ = administered.serve_sales(limits={"unauthenticatedPerSecond": 10_000})
    known = "".join(f'"path.{key}" = "{value}"\n' for key, value in NAMES.items())
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.admin.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {ADMIN}", "--checks", ",".join(CHECKS)]
    command += ["--max-examples", "25", "--seed", "1", "--phases", "coverage,fuzzing"]
    # These would connect to whichever address was made up for them.
    command += ["--exclude-operation-id-regex", "putDestination|try(Webhook|Destination)"]
    # First with names that exist, so that the bodies reach the edits. Then with any names.
    for parameters, flags in ((known, ["--exclude-method", "DELETE"]), ("", [])):
        (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{parameters}")
        done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "Unexpected failure" not in server.log and ": 503 " not in server.log
