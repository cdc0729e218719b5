"""Temporary AWS credentials that a session policy confines to reading one folder."""

import json
import re
from typing import Any

from sharing_server.errors import BrokenTable
from sharing_server.storage.folder import DirectoryKeys

_SESSION_NAME = "delta-sharing"
_SHORTEST_SECONDS = 900


def confined_keys(
    sts: Any, role: str | None, bucket: str, path: str, seconds: int, *, on_aws: bool
) -> DirectoryKeys:
    """Asks STS for credentials that can read and list one folder alone."""
    policy = _session_policy(sts.meta.partition, bucket, path, on_aws)
    request = {"Policy": json.dumps(policy), "DurationSeconds": max(seconds, _SHORTEST_SECONDS)}
    if on_aws and not role:
        reply = sts.get_federation_token(Name=_SESSION_NAME, **request)
    else:
        # MinIO has no federation tokens, but narrows the caller's own rights for any role.
        role = role or "arn:aws:iam::000000000000:role/self"
        reply = sts.assume_role(RoleArn=role, RoleSessionName=_SESSION_NAME, **request)
    keys = reply["Credentials"]
    values = {
        "accessKeyId": keys["AccessKeyId"],
        "secretAccessKey": keys["SecretAccessKey"],
        "sessionToken": keys["SessionToken"],
    }
    return DirectoryKeys("awsTempCredentials", values, keys["Expiration"])


def _session_policy(partition: str, bucket: str, path: str, on_aws: bool) -> dict[str, Any]:
    if re.search(r"[*?]|\$\{", path):
        raise BrokenTable(
            "This table's path has a character that a policy would read as a wildcard, so "
            "credentials cannot be confined to it. Query the table for file URLs."
        )
    arn, inside = f"arn:{partition}:s3:::{bucket}", f"{path}/*" if path else "*"
    statements: list[dict[str, Any]] = [
        {"Action": ["s3:GetObject"], "Resource": [f"{arn}/{inside}"]},
        {"Action": ["s3:GetBucketLocation"], "Resource": [arn]},
        {
            "Action": ["s3:ListBucket"],
            "Resource": [arn],
            # Without its slash, the prefix would also list `orders_private` beside `orders`.
            "Condition": {"StringLike": {"s3:prefix": [inside]}},
        },
    ]
    if on_aws:  # For buckets that are encrypted with a KMS key.
        through_s3 = {"StringLike": {"kms:ViaService": ["s3.*"]}}
        statements.append({"Action": ["kms:Decrypt"], "Resource": ["*"], "Condition": through_s3})
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | s for s in statements]}
