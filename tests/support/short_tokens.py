"""Tokens that end within a test, and a check that an engine renews them."""

import time
from contextlib import suppress

import requests

from sharing_server.access import authenticator, jwts
from tests.support.processes import eventually

LIFETIME = 6


def with_short_tokens():
    """To `prepare` a process."""
    authenticator._ACCESS_SECONDS, authenticator._OVERDUE_SECONDS = LIFETIME, 3
    jwts._CLOCK_SLACK_SECONDS = 0


def wait_for_the_end_of(caller):
    eventually(lambda: time.sleep(0.2) or caller.get("/shares").status == 401)


def require_renewal(server, profile, reads_rightly):
    """An engine with an OAuth profile reads before and after its first token's end."""

    def reads_by_now():
        with suppress(Exception):  # A busy machine may renew so short a token late.
            return reads_rightly()

    assert reads_rightly()
    form, client = (
        {"grant_type": "client_credentials"},
        (profile["clientId"], profile["clientSecret"]),
    )
    later = requests.post(profile["tokenEndpoint"], form, auth=client).json()["access_token"]
    wait_for_the_end_of(server.with_token(later))
    eventually(reads_by_now)
    # Java retries a refusal for three seconds. That would outlast a short token, but no real one.
    asked = [each for each in server.settled().audit() if each["action"].endswith("token")]
    assert len(asked) > 2 and {each["status"] for each in asked} == {200}
