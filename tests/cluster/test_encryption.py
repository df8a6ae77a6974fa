"""Links between hosts: what is on the wire, who is refused, and what strangers and cuts do."""

import collections
import contextlib
import socket
import threading
from pathlib import Path

import pytest
from rigs.probes import LinkEnd

MIB = 1 << 20
MARK = b"a gradient that nobody may read"
ALL_PROTOCOLS = 3


@contextlib.contextmanager
def running(task):
    """Calls `task` again and again, on a thread."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            task()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def open_files(end):
    return len(list(Path(f"/proc/{end.process.pid}/fd").iterdir()))


@pytest.mark.parametrize("flags", [(), ("plaintext",)])
def test_a_capture_shows_payloads_only_in_plain_text(make_hosts, flags):
    hosts = make_hosts(2, rate="200mbit")
    sender, receiver = (LinkEnd(host, *flags, token="hush-hush") for host in hosts)
    packets = []
    with hosts[1].socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS)) as tap:
        tap.settimeout(0.1)

        def capture():
            with contextlib.suppress(TimeoutError):
                packets.append(tap.recv(MIB))

        with running(capture):
            figures = sender.begin(receiver, send=16).figures()
    wire = b"".join(packets)
    assert len(wire) > 100_000
    assert (MARK in wire) == bool(flags)
    assert b"hush-hush" not in wire
    # The hosts can see each other's processes and /dev/shm, and still may not share memory.
    assert figures["shared"] == 0
    assert figures["encrypted"] == (0 if flags else 16 * MIB)
    assert hosts[1].traffic().received > 16 * MIB


def test_within_a_host_its_own_address_is_as_good_as_loopback(make_hosts):
    host = make_hosts(1)[0]
    one, other = LinkEnd(host), LinkEnd(host, "plaintext")
    assert other.address.startswith(f"{host.address}:")
    assert one.begin(other).figures()["shared"] == MIB


def test_a_listener_is_reached_however_it_was_named(make_hosts):
    hosts = make_hosts(2)
    for number, host in enumerate(hosts, 1):
        host.run("ip", "addr", "add", f"fd00::{number}/64", "dev", host.interface, "nodad")
    own = hosts[0].address
    for given, shown, dialled in [
        ("0.0.0.0", own, own),
        ("::", own, own),
        ("::", own, "[fd00::1]"),
        ("fd00::1", "[fd00::1]", "[fd00::1]"),
        ("10.77.0.99", "10.77.0.99", own),  # a gateway's, as behind NAT
    ]:
        listener = LinkEnd(hosts[0], f"host={given}")
        found, _, port = listener.address.rpartition(":")
        assert found == shown
        assert LinkEnd(hosts[1]).begin(f"{dialled}:{port}").figures()["encrypted"] == MIB


def test_a_host_is_known_by_its_routed_address_and_never_by_a_container_bridge(make_hosts):
    host = make_hosts(1)[0]
    for name, address in [("docker0", "172.17.0.1"), ("second", "10.78.0.1")]:
        host.run("ip", "link", "add", name, "up", "type", "bridge")
        host.run("ip", "addr", "add", f"{address}/24", "dev", name)
    assert LinkEnd(host).address.startswith(f"{host.address}:")
    host.run("ip", "route", "add", "default", "dev", "second")
    assert LinkEnd(host).address.startswith("10.78.0.1:")


def test_each_mismatch_is_named_on_both_hosts(make_hosts):
    hosts = make_hosts(2)
    listener = LinkEnd(hosts[0], "job=red")
    for dialler, words in [
        (LinkEnd(hosts[1], "job=red", token="another"), "different token"),
        (LinkEnd(hosts[1], "job=blue"), 'the job "blue"'),
        (LinkEnd(hosts[1], "job=red", "plaintext"), "asks for plain text"),
    ]:
        refusal, report = dialler.begin(listener).next(), listener.next()
        assert refusal.startswith(f"refused {listener.address}: ")
        assert report.startswith(f"stranger {hosts[1].address}:")
        assert words in refusal
        assert words in report


def test_a_cut_is_told_from_a_death(make_hosts):
    hosts = make_hosts(3)
    idle, cut, killed = (LinkEnd(host) for host in hosts)
    idle.begin(cut, killed).figures()
    assert LinkEnd(hosts[0]).begin("10.78.0.1:5").next().startswith("unreachable")
    hosts.cut(hosts[1])
    killed.process.kill()
    assert idle.next().startswith(f"closed {killed.address}")
    assert idle.next().startswith(f"unreachable {cut.address}")


def test_members_join_and_send_through_a_flood(make_hosts):
    hosts = make_hosts(3)
    listener = LinkEnd(hosts[0])
    host, _, port = listener.address.partition(":")
    held = collections.deque()
    flooding = threading.Event()
    files = []

    def flood():
        # Silence, the start of a greeting, and garbage.
        for words in (b"", b"SHOALNET", b"\xff" * 10_000):
            held.append(hosts[2].socket())
            held[-1].settimeout(5)
            with contextlib.suppress(OSError):
                held[-1].connect((host, int(port)))
                held[-1].send(words)
        files.append(open_files(listener))
        while len(held) > 600:
            flooding.set()
            held.popleft().close()

    with running(flood):
        flooding.wait()
        members = [LinkEnd(hosts[1]).begin(listener, send=32) for _ in range(4)]
        assert all(member.figures()["encrypted"] == 32 * MIB for member in members)
    for connection in held:
        connection.close()
    assert 128 < max(files) < 200
    listener.process.stdin.close()
    assert len(listener.process.stdout.readlines()) < 20
