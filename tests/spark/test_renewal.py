"""Spark's Iceberg catalog goes on past the end of its access token, and of its S3 keys."""

import json
import time

from tests.spark.catalogs import iceberg_catalog
from tests.support.identity_provider import IdentityProvider
from tests.support.minio import free_port
from tests.support.short_tokens import (
    LIFETIME,
    require_renewal,
    wait_for_the_end_of,
    with_short_tokens,
)


class ClientCredentials(IdentityProvider):
    """Gives short tokens to whoever asks."""

    def redeem(self, request):
        token = self.token(exp=int(time.time()) + LIFETIME + 1)
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME}


def ids(frame):
    return sorted(row.id for row in frame.collect())


def test_an_oauth_profile_outlasts_its_access_token(spark, provider, start):
    provider.save(port=free_port())
    flags = "--share", "s", "--property", "tenant=1", "--oauth", "--profile-out", "-"
    profile = json.loads(provider.recipient("add", "acme.eu", *flags).output)
    server = start("serve", "-c", provider.path, prepare=with_short_tokens)
    options = {
        "credential": f"{profile['clientId']}:{profile['clientSecret']}",
        "oauth2-server-uri": profile["tokenEndpoint"],
        "cache-enabled": "false",
    }
    name = f"{iceberg_catalog(spark, server, **options)}.d.t"
    require_renewal(server, profile, lambda: ids(spark.table(name)) == [11, 12])


def test_a_federated_query_outlasts_its_token(spark, provider, start):
    with ClientCredentials() as idp:
        provider.save(oidc=[idp.settings()])
        server = start("serve", "-c", provider.path, prepare=with_short_tokens)
        options = {"credential": "id:secret", "oauth2-server-uri": f"{idp.url}/token"}
        planned = spark.table(f"{iceberg_catalog(spark, server, **options)}.d.t").rdd
        assert planned.getNumPartitions()
        wait_for_the_end_of(server.with_token(idp.redeem(None)[1]["access_token"]))
        before = len(server.settled().audit())
        assert ids(planned) == [11, 12]
        actions = {record["action"] for record in server.settled().audit()[before:]}
        assert actions - {"list_shares"} == {"iceberg_credentials", "s3_iceberg_object"}
