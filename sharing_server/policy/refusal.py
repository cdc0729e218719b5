"""The refusal of a request whose table's policy cannot be applied."""

from sharing_server.errors import Forbidden, PolicyDoesNotFit

DOES_NOT_FIT = (
    "Your part of this table cannot be told from the rest at this version. "
    "Ask the provider to check the table's policy. Another version may be readable."
)


def inapplicable(detail: str) -> Forbidden:
    """Builds the error for a policy that does not fit.

    Only the operator is told which column is meant.
    """
    return PolicyDoesNotFit(DOES_NOT_FIT, detail=detail)
