"""Where a request comes from."""

from collections.abc import Sequence
from ipaddress import ip_address

from sharing_server.config.values import Network

UNKNOWN = "an unknown address"


def is_within(text: str, networks: Sequence[Network]) -> bool:
    """Whether a text is an IP address in one of some networks."""
    try:
        address = ip_address(text)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in networks)


def caller_address(peer: str, forwarded_for: Sequence[str], proxies: Sequence[Network]) -> str:
    """Gives the nearest hop that is not a trusted proxy. Anything before it may be made up."""
    hops = [hop.strip() for header in forwarded_for for hop in header.split(",")]
    address = peer
    while hops and is_within(address, proxies):
        address = _without_port(hops.pop())
    return address


def _without_port(hop: str) -> str:
    """Gives an address without the port that some load balancers add, as in [2001:db8::1]:4711."""
    if hop.startswith("[") or hop.count(":") == 1:
        hop = hop[1:].partition("]")[0] if hop.startswith("[") else hop.partition(":")[0]
    try:
        return str(ip_address(hop))
    except ValueError:
        return UNKNOWN
