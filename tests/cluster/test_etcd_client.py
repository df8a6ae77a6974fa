"""The C++ client against real etcd."""

import json
import os
import socket
import subprocess
import threading
import time

import pytest
from rigs.etcd import PATIENCE, make_certificate
from rigs.probes import probe


class EtcdUnavailable(Exception):
    pass


class Refused(Exception):
    pass


class Client:
    def __init__(self, host, etcd=None, env=None, **overrides):
        names = ("url", "ca_file", "cert_file", "key_file", "user", "password")
        options = {name: getattr(etcd, name, None) for name in names} | overrides
        options = {name: str(value) for name, value in options.items() if value}
        # Generous unless a test waits for it, since the machine may be loaded.
        options["timeout"] = overrides.get("timeout", 20)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = host.start(probe("etcd_probe"), env=env, **pipes)
        print(json.dumps(options), file=self.process.stdin)

    def __call__(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "unavailable" in answer:
            raise EtcdUnavailable(answer["unavailable"])
        if "refused" in answer:
            raise Refused(answer["refused"])
        return answer["result"]

    def swap(self, expected, puts, lease=0):
        return self("swap", expected, puts, lease)


def patiently(call, until=lambda _: True):
    deadline = time.monotonic() + PATIENCE
    while True:
        assert time.monotonic() < deadline
        try:
            if until(result := call()):
                return result
        except EtcdUnavailable:
            pass
        time.sleep(0.1)


def test_swaps_and_leases(make_hosts, make_etcd):
    hosts = make_hosts(2)
    # A proxy that is honoured would be asked in vain.
    proxy = f"http://{hosts[1].address}:3128"
    variables = os.environ | {"http_proxy": proxy, "all_proxy": proxy, "no_proxy": ""}
    client = Client(hosts[1], make_etcd(hosts[:1]), env=variables)

    assert client("get", "view") is None
    revision = 0
    for value in ["", "\0", "a\0", "ab\0", 'é"\n' * 100_000]:
        stale, revision = revision, client.swap({"view": revision}, {"view": value})
        assert client.swap({"view": stale}, {"view": "late", "other": "late"}) is None
        assert client("get", "view") == [value, revision]
    assert client("get", "other") is None
    with pytest.raises(Refused, match="too large"):
        client.swap({}, {"view": "x" * 1_700_000})

    kept, left = client("grant", 600), client("grant", 1)
    assert client.swap({}, {"kept": "1"}, kept)
    assert client.swap({}, {"left": "1"}, left)
    patiently(lambda: client("get", "left"), until=lambda value: value is None)
    assert client("keep_alive", kept)
    assert not client("keep_alive", left)
    assert client.swap({}, {"left": "2"}, left) is None
    client("revoke", kept)
    client("revoke", kept)
    assert client("get", "kept") is None


def test_a_lease_and_a_count_outlive_changes_of_leader(make_hosts, make_etcd):
    hosts = make_hosts(4)
    etcd = make_etcd(hosts[:3])
    client = Client(hosts[3], etcd, timeout=1)
    lease = patiently(lambda: client("grant", 600))

    def reach(count):
        value, revision = client("get", "count") or ("0", 0)
        assert int(value) in (count - 1, count)
        return int(value) == count or client.swap({"count": revision}, {"count": str(count)}, lease)

    def restart_and_cut():
        etcd.start(killed)
        hosts.cut(etcd.leader())

    # The client's first choice, so that it must move on as well.
    killed = hosts[0]
    changes = [lambda: etcd.move_leader(hosts[1]), lambda: etcd.move_leader(killed)]
    changes += [lambda: etcd.kill(killed), restart_and_cut]
    for count, change in enumerate(changes, 1):
        change()
        patiently(lambda count=count: reach(count), until=bool)
        assert patiently(lambda: client("keep_alive", lease))


def test_without_a_majority_etcd_is_unavailable(make_hosts, make_etcd):
    hosts = make_hosts(4)
    etcd = make_etcd(hosts[:3])
    client = Client(hosts[3], etcd, timeout=1)
    lease = patiently(lambda: client("grant", 600))
    leader = etcd.leader()
    etcd.kill(leader)
    etcd.kill(next(host for host in hosts[:3] if host != leader))
    for call in [("get", "key"), ("keep_alive", lease), ("swap", {}, {"key": "1"}, 0)]:
        with pytest.raises(EtcdUnavailable):
            client(*call)


def test_a_swap_moves_on_only_if_it_was_not_sent(make_hosts, make_etcd):
    hosts = make_hosts(3)
    etcd = make_etcd(hosts[:1])
    hosts.cut(hosts[2])
    silent, closed, mute = (f"{hosts[2].address}:1", f"{hosts[0].address}:1", "127.0.0.1:2")
    url = f"etcd://{silent},{closed},{etcd.endpoints[0]}"
    assert Client(hosts[1], url=url, timeout=3).swap({"a": 0}, {"a": "1"})

    with hosts[1].socket() as listener:
        listener.bind(("127.0.0.1", 2))
        listener.listen()
        client = Client(hosts[1], url=f"etcd://{mute},{etcd.endpoints[0]}", timeout=3)
        with pytest.raises(EtcdUnavailable, match="timed out"):
            client.swap({"b": 0}, {"b": "1"})
        assert client("get", "b") is None
        assert client.swap({"b": 0}, {"b": "2"})

        listener.setblocking(False)
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_certificates_and_passwords(make_hosts, make_etcd, tmp_path):
    hosts = make_hosts(2)
    etcd = make_etcd(hosts[:1], client_certificates=True, password=True)
    client = Client(hosts[1], etcd)
    revision = client.swap({"key": 0}, {"key": "1"})
    # Setting a password, even to what it was, ends the user's tokens.
    etcd.control("user", "passwd", "root", "--interactive=false", input=etcd.password + "\n")
    assert client.swap({"key": revision}, {"key": "2"})
    assert client("keep_alive", client("grant", 600))

    foreign, foreign_key = make_certificate(tmp_path, "foreign", "/O=Another")
    signed = ["-CA", etcd.ca_file, "-CAkey", etcd.ca_file.with_suffix(".key")]
    named, named_key = make_certificate(tmp_path, "named", "/CN=root", *signed)
    for mistake, words in [
        ({"password": "not-the-password"}, "invalid user ID or password"),
        ({"user": None, "password": None}, "wants a user and a password"),
        ({"ca_file": foreign}, "certificate is not trusted"),
        ({"ca_file": None}, "certificate is not trusted"),
        ({"cert_file": None, "key_file": None}, "wants a client certificate"),
        ({"cert_file": foreign, "key_file": foreign_key}, "wants a client certificate"),
        ({"cert_file": named, "key_file": named_key}, "common name"),
        ({"key_file": foreign_key}, "key"),
    ]:
        with pytest.raises(Refused, match=words) as refusal:
            Client(hosts[1], etcd, **mistake)("get", "key")
        assert etcd.password not in str(refusal.value)
        assert "not-the-password" not in str(refusal.value)
    with pytest.raises((Refused, EtcdUnavailable), match="write etcds://"):
        Client(hosts[1], url=f"etcd://{etcd.endpoints[0]}")("get", "key")


def test_an_etcd_with_fewer_defences_than_expected(make_hosts, make_etcd):
    hosts = make_hosts(1)
    etcd = make_etcd(hosts)
    assert Client(hosts[0], etcd, user="me", password="unwanted").swap({}, {"key": "1"})
    with pytest.raises((Refused, EtcdUnavailable), match="write etcd://"):
        Client(hosts[0], url=f"etcds://{etcd.endpoints[0]}")("get", "key")


def test_another_web_server_is_named_and_not_quoted(make_hosts):
    host = make_hosts(1)[0]
    with host.socket() as listener:
        listener.bind(("127.0.0.1", 80))
        listener.listen()

        def repeat_the_request():
            with listener.accept()[0] as connection:
                connection.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n" + connection.recv(4096))
                connection.shutdown(socket.SHUT_WR)
                connection.recv(4096)

        threading.Thread(target=repeat_the_request, daemon=True).start()
        with pytest.raises(Refused, match="HTTP status 404") as refusal:
            Client(host, url="etcd://127.0.0.1:80", user="me", password="hush")("get", "key")
        assert "hush" not in str(refusal.value)
