"""Hosts that go silent, with the store in the first launcher."""

from fleet import Fleet, address_of, hosts_of
from ordeal import EPOCH_STEPS


def test_a_silent_host_is_given_up_and_joins_again_and_the_stores_host_is_needed(
    make_hosts, tmp_path
):
    hosts = make_hosts(3)
    with Fleet(tmp_path, "--silence", "3s", "--min-workers", 4, "--ports", "7500-7510") as fleet:
        first = fleet.start_on(hosts[0], "--listen", hosts[0].name)
        assert address_of(first) == f"{hosts[0].address}:7437"
        second = fleet.start_on(hosts[1], "--join", hosts[0].name, workers=2)
        third = fleet.start_on(hosts[2], "--join", hosts[0].name)
        first.train_on(EPOCH_STEPS + 2)
        before = first.settle(4)

        hosts.cut(hosts[1])
        assert hosts_of(first.settle(2)) == ["host0", "host2"]
        first.train_on()
        hosts.heal()
        assert {member["pid"] for member in first.settle(4)} == {member["pid"] for member in before}
        second.train_on()

        first.close()
        for guest in (second, third):
            assert "lost the job's store" in guest.finish(75).output
        assert not first.events("rollback")
