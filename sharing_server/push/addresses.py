"""Says which addresses push may reach: the public ones, and those that `outbound` allows.

The ranges are listed here, since Python's `is_global` differs between its releases.
"""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from sharing_server.config.values import Network

_NOT_PUBLIC = [
    ip_network(text)
    for text in (
        *("0.0.0.0/8", "127.0.0.0/8"),  # This machine.
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # Private networks.
        *("169.254.0.0/16", "168.63.129.16/32"),  # The clouds' metadata, and Azure's host.
        *("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "2001::/23", "2002::/16"),  # Special.
        *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"),
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
    )
]
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")


def is_public(text: str) -> bool:
    address = _reached_by(text)
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in network for network in _NOT_PUBLIC)


def is_allowed(text: str, networks: Sequence[Network]) -> bool:
    """Whether an address is in one of `outbound.allowedNetworks`."""
    return any(_reached_by(text) in network for network in networks)


def _reached_by(text: str) -> IPv4Address | IPv6Address:
    """Parses an address. One of IPv6 that only carries one of IPv4 counts as that."""
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address
