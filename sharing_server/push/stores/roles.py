"""Assumes a recipient's role in AWS, and only one that asks for that recipient's external id.

This is the one use that push makes of the server's identity. It goes to the STS of the server's own
environment, and never to an address that a destination names.
"""

import json
import secrets
from datetime import UTC, datetime, timedelta
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError
from cachetools import LRUCache

from sharing_server import threads
from sharing_server.config.storage import StorageSettings
from sharing_server.errors import PushFailed, SharingError
from sharing_server.storage.aws.credentials import AwsCredentials, reporting_aws_failures
from sharing_server.storage.location import Location
from sharing_server.storage.sigv4 import AwsKeys

_RENEWAL_MARGIN = timedelta(minutes=15)
_IMPATIENT = Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 2})
_THREADS = threads.store_pool()

_assumed: LRUCache[tuple[str, str, Location], AwsKeys] = LRUCache(10_000)


async def keys_of_role(role: str, external_id: str | None, folder: Location) -> AwsKeys:
    """Gives keys of a role that reach one folder alone."""
    if external_id is None:
        raise PushFailed("A role takes an external id. The provider must give the recipient an id.")
    keys = _assumed.get((role, external_id, folder))
    if not (keys and keys.expires and keys.expires > datetime.now(UTC) + _RENEWAL_MARGIN):
        try:
            keys = await _THREADS.run(lambda: _assume(role, external_id, folder))
        except PushFailed:
            raise
        except SharingError as error:
            raise PushFailed("The server cannot assume any role now.", detail=str(error)) from None
        _assumed[role, external_id, folder] = keys
    return keys


def _assume(role: str, external_id: str, folder: Location) -> AwsKeys:
    session = AwsCredentials(StorageSettings.model_construct(prefix=""), None).new_session()
    request = {"RoleArn": role, "RoleSessionName": "sharing-server"}
    request["Policy"] = _policy(role.split(":")[1], folder)
    with reporting_aws_failures():
        region = session.get_config_variable("region") or "us-east-1"
        sts = session.create_client("sts", region_name=region, config=_IMPATIENT)
        keys = _unless_denied(sts, request | {"ExternalId": external_id})
        # A role that takes any id could be named by any recipient, or be the provider's own.
        if keys is None or _unless_denied(sts, request | {"ExternalId": secrets.token_hex(16)}):
            fault = "cannot be assumed" if keys is None else "can be assumed with any external id"
            raise PushFailed(
                f"The role {role} {fault}. Its trust policy must let the provider in, on the "
                f"condition that sts:ExternalId is {external_id}."
            )
    parts = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
    return AwsKeys(*(keys[part] for part in parts))


def _unless_denied(sts: Any, request: dict[str, str]) -> Any:
    try:
        return sts.assume_role(**request)["Credentials"]
    except ClientError as error:
        if error.response["Error"].get("Code") == "AccessDenied":
            return None
        raise


def _policy(partition: str, folder: Location) -> str:
    bucket = f"arn:{partition}:s3:::{folder.bucket}"
    objects = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
    statements: list[dict[str, object]] = [
        {"Action": objects, "Resource": f"{bucket}/{folder.prefix}*"},
        {"Action": "s3:ListBucket", "Resource": bucket},
        {
            "Action": ["kms:Decrypt", "kms:GenerateDataKey"],
            "Resource": "*",
            "Condition": {"StringLike": {"kms:ViaService": "s3.*"}},
        },
    ]
    allowed = [{"Effect": "Allow", **each} for each in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allowed})
