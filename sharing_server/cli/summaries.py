"""A recipient, as people and scripts are shown it."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import click

from sharing_server.config.document import Document
from sharing_server.config.recipients import RecipientSettings, utc_text
from sharing_server.errors import SharingError


def summary_of(name: str, settings: RecipientSettings) -> dict[str, Any]:
    """Gives what commands print of a recipient, with JSON's types."""
    networks = settings.allowed_ips
    return {
        "name": name.lower(),
        **({"comment": settings.comment} if settings.comment else {}),
        **_contract(settings.as_values()),
        "shares": list(settings.shares),
        "properties": {k: v[0] if len(v) == 1 else v for k, v in settings.properties.items()},
        "allowedIps": None if networks is None else list(map(str, networks)),
        "tokens": [
            {
                "type": t.type,
                "expires": utc_text(t.expires) if t.expires else None,
                "live": t.is_live(),
            }
            for t in settings.tokens
        ],
    }


def summary_of_reply(reply: Document) -> dict[str, Any]:
    """Gives what commands print of a recipient, from the admin API's reply."""
    return {
        "name": reply["name"],
        **({"comment": reply["comment"]} if reply.get("comment") else {}),
        **_contract(reply),
        "shares": reply["shares"],
        "properties": reply.get("properties", {}),
        "allowedIps": reply.get("allowedIps"),
        "tokens": reply["secrets"],
        "source": reply["source"],
    }


def _contract(keys: Document) -> Document:
    return {key: keys[key] for key in ("contact", "expires", "limits") if keys.get(key)}


def _contract_text(summary: dict[str, Any]) -> str:
    has_ended = summary["expires"] <= utc_text(datetime.now(UTC))
    return f"contract {'ENDED' if has_ended else 'ends'} {summary['expires']}"


def printable(line: str) -> str:
    """Escapes a terminal's control characters, which names and values may hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], line)


def _token_text(token: dict[str, Any]) -> str:
    state = "expires" if token["live"] else "EXPIRED"
    used = f", last used {token['lastUsed']}" if token.get("lastUsed") else ""
    return f"{token['type']}, {state} {token['expires'] or 'never'}{used}"


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    click.echo(f"{summary['name']}\n  shares: {', '.join(summary['shares']) or 'none'}")
    if "comment" in summary:
        click.echo(f"  comment: {printable(summary['comment'])}")
    if "contact" in summary:
        click.echo(f"  contact: {printable(summary['contact'])}")
    if "expires" in summary:
        click.echo(f"  {_contract_text(summary)}")
    for key, number in summary.get("limits", {}).items():
        click.echo(f"  limit {key}: {number}")
    for key, value in summary["properties"].items():
        click.echo(printable(f"  property {key}: {json.dumps(value, ensure_ascii=False)}"))
    if summary["allowedIps"] is not None:
        click.echo(f"  only from: {', '.join(summary['allowedIps']) or 'nowhere'}")
    for token in summary["tokens"]:
        click.echo(f"  token: {_token_text(token)}")


def print_list(summaries: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summaries, indent=2))
        return
    for summary in summaries:
        newest = _token_text(summary["tokens"][-1]) if summary["tokens"] else "no token"
        end = f" ({_contract_text(summary)})" if "expires" in summary else ""
        click.echo(f"{summary['name']:<20} {newest:<40} {', '.join(summary['shares'])}{end}")


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)


def warn_of_outage(error: SharingError) -> None:
    click.echo(f"warning: going on without the database: {error.detail or error}", err=True)
