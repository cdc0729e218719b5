"""Temporary credentials, from a real `credential_process`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from sharing_server.config.storage import StorageSettings
from sharing_server.errors import Unavailable
from sharing_server.storage.aws import credentials


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Sets what the process prints from now on, and gives when that expires."""
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    def offer(name, minutes):
        expires = datetime.now(UTC) + timedelta(minutes=minutes)
        keys = {"AccessKeyId": name, "SecretAccessKey": "s", "Expiration": expires.isoformat()}
        (tmp_path / "keys").write_text(json.dumps({"Version": 1, **keys}))
        return expires

    return offer


def found():
    return credentials.AwsCredentials(StorageSettings.model_construct(prefix="s3://lake"), None)


@pytest.mark.parametrize(
    ("minutes", "rest", "then"), [(40, -1, "old"), (25, -1, "new"), (5, 600, "old")]
)
def test_keys_are_renewed_early_but_not_for_every_request(offer, monkeypatch, minutes, rest, then):
    monkeypatch.setattr(credentials, "_REST_SECONDS", rest)
    expires, held = {"old": offer("old", minutes)}, found()
    expires["new"] = offer("new", 60)
    keys = held.keys()
    assert keys.access_key_id == then
    assert timedelta() <= expires[then] - keys.expires < timedelta(seconds=5)


def test_a_failed_renewal_matters_only_once_the_keys_are_about_to_end(offer, monkeypatch, tmp_path):
    monkeypatch.setattr(credentials, "_REST_SECONDS", -1)
    lasting, ending = (offer("old", minutes) and found() for minutes in (20, 0.5))
    (tmp_path / "keys").unlink()
    assert lasting.keys().access_key_id == "old"
    with pytest.raises(Unavailable):
        ending.keys()
