"""Push reaches only what it may. Only listeners on loopback are ever asked for."""

import socket
from ipaddress import ip_network

import pytest

from sharing_server.errors import PushFailed
from sharing_server.push.addresses import is_allowed, is_public
from sharing_server.push.client import AddressRefused, GuardedClient
from tests.support.push import Receiver

LOOPBACK = [ip_network("127.0.0.1/32")]


def test_the_table_of_ranges():
    closed = """0.0.0.0 127.0.0.1 127.255.0.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
        100.64.0.1 100.100.100.200 169.254.169.254 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1
        255.255.255.255 203.0.113.7 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 ff02::1
        ::ffff:10.0.0.1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:a00:1::
        2001::1 2001:db8::1"""
    public = "8.8.8.8 172.15.255.255 172.32.0.0 100.128.0.0 ::ffff:8.8.8.8 64:ff9b::808:808 2600::1"
    assert [text for text in closed.split() if is_public(text)] == []
    assert [text for text in public.split() if not is_public(text)] == []
    networks = [ip_network("10.1.0.0/16")]
    assert is_allowed("10.1.2.3", networks) and is_allowed("::ffff:10.1.2.3", networks)
    assert not is_allowed("10.2.0.1", networks) and not is_allowed("::1", networks)


async def post(url, allowed):
    async with GuardedClient(allowed) as client:
        return await client.request("POST", url, {}, b"{}", seconds=10, most_bytes=0)


async def test_the_address_that_is_connected_to_decides(monkeypatch):
    with Receiver() as receiver:
        port = receiver.url.rpartition(":")[2]
        with pytest.raises(AddressRefused, match=r"add 127\.0\.0\.1 to outbound"):
            await post(receiver.url, [])
        own = socket.getaddrinfo("127.0.0.1", port, type=socket.SOCK_STREAM)
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: own)
        for host in ("hooks.test", "127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"):
            with pytest.raises(PushFailed):
                await post(f"http://{host}:{port}/", [ip_network("127.0.0.2/32")])
        assert receiver.calls == []
        assert (await post(f"http://hooks.test:{port}/", LOOPBACK)).status == 204


async def test_no_redirect_proxy_or_password_is_used(monkeypatch, tmp_path):
    with Receiver() as receiver, Receiver() as proxy:
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login server password own")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "")
        receiver.statuses["/moved"] = 307
        assert (await post(f"{receiver.url}/moved", LOOPBACK)).status == 307
        ((path, _, headers, _),) = receiver.calls
        assert (path, "Authorization" in headers, proxy.calls) == ("/moved", False, [])
