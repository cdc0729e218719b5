"""Turns messages that are written for recipients into words for the provider who reads them."""

import re

from sharing_server.policy.refusal import DOES_NOT_FIT

_SENTENCES = {
    DOES_NOT_FIT: "Recipients are refused, as the policy does not fit the table.",
    "Tell the provider.": "Its log has the cause.",
}
_VERBS = {"must": "must", "can": "can", "has": "have"}


def for_the_provider(message: str) -> str:
    for theirs, ours in _SENTENCES.items():
        message = message.replace(theirs, ours)
    message = re.sub(r"Ask the provider to (\w)", lambda found: found[1].upper(), message)
    message = message.replace("ask the provider to ", "")
    return re.sub(
        r"\b([Tt])he provider (must|can|has)\b",
        lambda found: f"{'You' if found[1] == 'T' else 'you'} {_VERBS[found[2]]}",
        message,
    )
