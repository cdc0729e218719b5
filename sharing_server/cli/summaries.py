"""A recipient, as people and scripts are shown it."""

import json
from typing import Any

import click

from sharing_server.access.profiles import utc_text
from sharing_server.config.recipients import RecipientSettings


def summary_of(name: str, settings: RecipientSettings) -> dict[str, Any]:
    networks = settings.allowed_ips
    return {
        "name": name.lower(),
        "shares": list(settings.shares),
        "properties": {k: v[0] if len(v) == 1 else v for k, v in settings.properties.items()},
        "allowedIps": None if networks is None else list(map(str, networks)),
        "tokens": [
            {"type": t.type, "expires": t.expires and utc_text(t.expires), "live": t.is_live()}
            for t in settings.tokens
        ],
    }


def _token_text(token: dict[str, Any]) -> str:
    state = "expires" if token["live"] else "EXPIRED"
    return f"{token['type']}, {state} {token['expires'] or 'never'}"


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    click.echo(f"{summary['name']}\n  shares: {', '.join(summary['shares']) or 'none'}")
    for key, value in summary["properties"].items():
        click.echo(f"  property {key}: {json.dumps(value, ensure_ascii=False)}")
    if summary["allowedIps"] is not None:
        click.echo(f"  only from: {', '.join(summary['allowedIps']) or 'nowhere'}")
    for token in summary["tokens"]:
        click.echo(f"  token: {_token_text(token)}")


def print_list(summaries: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summaries, indent=2))
    for summary in () if as_json else summaries:
        newest = _token_text(summary["tokens"][-1]) if summary["tokens"] else "no token"
        click.echo(f"{summary['name']:<20} {newest:<40} {', '.join(summary['shares'])}")
