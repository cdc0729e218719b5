"""The replies of the REST catalog. A warehouse is a share, and a namespace is a schema."""

from urllib.parse import quote

from sharing_server.access.recipient import Recipient
from sharing_server.doors.iceberg.schemas import Json
from sharing_server.doors.s3.addresses import REGION
from sharing_server.doors.s3.keys import S3Keys
from sharing_server.errors import InvalidRequest

_SESSION_TOKEN = "unused"
"""The gateway needs no token, but Trino and Java's renewal pass over keys that lack one."""
_NAMESPACE = "/v1/{prefix}/namespaces/{namespace}"
_TABLE = _NAMESPACE + "/tables/{table}"
_ENDPOINTS = [
    "GET /v1/{prefix}/namespaces",
    *(f"{method} {path}" for path in (_NAMESPACE, _TABLE) for method in ("GET", "HEAD")),
    f"GET {_NAMESPACE}/tables",
    f"GET {_TABLE}/credentials",
    f"POST {_TABLE}/metrics",
]
_ERROR_TYPES = {
    401: "NotAuthorizedException",
    403: "ForbiddenException",
    404: "NoSuchNamespaceException",
    429: "SlowDownException",
    500: "InternalServerError",
    503: "ServiceUnavailableException",
}


def catalog_config(recipient: Recipient, warehouse: str | None) -> Json:
    """Gives the reply to `/config` for a warehouse. A recipient of one share need not name it."""
    if not warehouse and len(recipient.shares) != 1:
        names = ", ".join(share.name for share in recipient.shares.values())
        raise InvalidRequest(f"Set warehouse to the name of a share. Yours are: {names or 'none'}.")
    share = recipient.share(warehouse or next(iter(recipient.shares)))
    prefix = f"shares/{quote(share.name, safe='')}"
    return {"defaults": {}, "overrides": {"prefix": prefix}, "endpoints": _ENDPOINTS}


def storage_config(origin: str, keys: S3Keys, renewal_url: str) -> dict[str, str]:
    """Gives the properties with which an engine reads files from the S3 gateway.

    Keys that end come with their expiry, and the URL at which an engine gets new ones.
    """
    config = {
        "s3.access-key-id": keys.id,
        "s3.secret-access-key": keys.secret,
        "s3.session-token": _SESSION_TOKEN,
        "s3.endpoint": f"{origin}/",  # Without the slash, ClickHouse doubles the table's path.
        "s3.path-style-access": "true",
        "s3.region": REGION,  # Or PyIceberg would ask AWS where the bucket is.
        "client.region": REGION,
    }
    if keys.expires:
        config["s3.session-token-expires-at-ms"] = str(int(keys.expires.timestamp()) * 1000)
        config["client.refresh-credentials-endpoint"] = renewal_url
    return config


def error_body(status: int, message: str, *, is_of_a_table: bool) -> dict[str, object]:
    kind = _ERROR_TYPES.get(status, "BadRequestException")
    kind = "NoSuchTableException" if status == 404 and is_of_a_table else kind
    return {"error": {"message": message, "type": kind, "code": status}}
