"""Sites behind masquerading routers that drop every incoming connection."""

import contextlib
import json
import time

import harness
import pytest
import test_synchronisation as laps
from fleet import Fleet, hosts_of, stop
from rigs.sites import Site
from twins import Team, assert_close

# Longer than TCP bears it, so that every link of the site ends.
OUTAGE_SECONDS = 11


@pytest.fixture
def make_site(make_hosts):
    """Makes a rigs.sites.Site that ends with the test, before its hosts do."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Site(*arguments))


def wait_for_samples(run, count):
    """Until `count` of the job's members have added to a step from now on. Returns them."""
    before = len(run.events("commit"))

    def trainers():
        commits = run.events("commit")[before:]
        trained = {share["member"] for commit in commits for share in commit["shares"]}
        members = [member for member in run.members() if member["member"] in trained]
        return len(members) == count and members

    return run.wait_until(trainers, f"{count} members trained")


def status_of(run):
    return json.loads(harness.shoal("status", "--json", run.run_dir, cwd=run.folder).stdout)


def pids_of(members):
    return sorted(member["pid"] for member in members)


def test_two_sites_train_from_behind_nat_and_come_back_from_an_outage(
    make_hosts, make_site, tmp_path
):
    hosts = make_hosts(2)
    north, south = make_site(hosts, "north", 2), make_site(hosts, "south", 1)
    with Fleet(tmp_path, "--silence", "4s", "--min-workers", 5) as fleet:
        join = ("--join", hosts[0].name, "--site")
        first = fleet.start_on(hosts[0], "--listen", hosts[0].name, "--site", "cloud")
        guests = [fleet.start_on(host, *join, "north") for host in north]
        guests += [
            fleet.start_on(south[0], *join, "south"),
            fleet.start_on(hosts[1], *join, "cloud"),
        ]
        before = wait_for_samples(first, 5)
        assert not first.events("left")

        north.cut()
        cut_at = time.monotonic()
        assert hosts_of(first.settle(3)) == ["host0", "host1", "south0"]
        while time.monotonic() < cut_at + OUTAGE_SECONDS:
            wait_for_samples(first, 3)
        north.heal()
        wait_for_samples(first, 5)

        recoveries = len(first.events("recovery"))
        south.reset_links()
        first.wait_until(
            lambda: len(first.events("recovery")) > recoveries, "the reset was noticed"
        )
        assert pids_of(wait_for_samples(first, 5)) == pids_of(before)

        first.end()
        for guest in guests:
            guest.finish()
    sites = {event["member"]: event["site"] for event in first.events("joined")}
    assert "cloud" not in {sites[event["member"]] for event in first.events("left")}
    holdings = [holding for health in first.events("health") for holding in health["holdings"]]
    assert {sites[holding["member"]] for holding in holdings if holding["bytes"]} == {"cloud"}
    assert (north.times_dialled(), south.times_dialled()) == (0, 0)


def test_a_community_at_a_site_is_shown_and_comes_back_from_an_outage(
    make_hosts, make_site, tmp_path
):
    hosts = make_hosts(1)
    edge = make_site(hosts, "edge", 1)

    def start(host, workers, *flags):
        flags = ("--silence", "4s", "--min-workers", 3, "--host", host.name, *flags)
        place = {"prefix": host.prefix, "run_dir": host.name, "env": {"SHOAL_TOKEN": 32 * "x"}}
        options = laps.options_of("community")
        return Team(tmp_path, laps.erratic, workers=workers, flags=flags, **place, **options)

    def has_laps(status):
        # A lap that comes in while the lead stalls is not stale.
        return len(status["communities"]) > 1 and status["staleness"]["most"] > 0 and status

    with (
        start(hosts[0], 1, "--listen", hosts[0].name) as cloud,
        start(edge[0], 2, "--join", hosts[0].name, "--site", "edge") as guest,
    ):
        laps.wait_for_laps(cloud, 1)
        status = cloud.wait_until(lambda: has_laps(status_of(cloud)), "the status had the laps")
        assert (status["sync"], status["home"]) == ("community", "")
        assert 0 < status["staleness"]["mean"] < status["staleness"]["most"] <= laps.BOUND
        assert sorted(member["site"] for member in status["members"]) == ["", "edge", "edge"]

        # The home has no loss to spare, and must not wait for the site all the same.
        edge.cut()
        cloud.wait_until(lambda: len(cloud.events("left")) == 2, "the site was given up")
        cloud.wait_for_step(len(cloud.events("commit")) + 10)
        edge.heal()
        laps.wait_for_laps(cloud, 1, after=len(cloud.events("commit")))
        final = laps.stop(cloud)
        guest.finish()
    assert {event["reason"] for event in cloud.events("left")} == {"it was silent for 4 s"}
    commits = cloud.events("commit")
    assert_close(final["model"], laps.replay(commits, ["community"] * len(commits)))


def test_a_home_that_drains_hands_the_state_to_a_site_and_gets_it_back(
    make_hosts, make_site, tmp_path
):
    hosts = make_hosts(2)
    edge = make_site(hosts, "edge", 1)
    join = ("--join", hosts[0].name)

    def state_is_only_on(host):
        members = {member["member"]: member["host"] for member in store.members()}
        holdings = store.events("health")[-1]["holdings"]
        return {members.get(each["member"]) for each in holdings if each["bytes"]} == {host.name}

    with Fleet(tmp_path, "--min-workers", 2) as fleet:
        store = fleet.start_on(hosts[0], "--listen", hosts[0].name, workers=0)
        cloud = fleet.start_on(hosts[1], *join)
        fleet.start_on(edge[0], *join, "--site", "edge")
        wait_for_samples(store, 2)
        store.wait_until(lambda: state_is_only_on(hosts[1]), "the state was at home")

        stop(cloud)
        wait_for_samples(store, 1)
        assert state_is_only_on(edge[0])
        assert "the job's state moves to site edge" in store.output

        fleet.start_on(hosts[1], *join)
        wait_for_samples(store, 2)
        store.wait_until(lambda: state_is_only_on(hosts[1]), "the state was back at home")
        store.end()
    assert edge.times_dialled() == 0


def test_with_etcd_a_site_leaves_the_store_to_others_and_gets_a_replica_from_another_site(
    make_hosts, make_site, make_etcd, tmp_path
):
    hosts = make_hosts(2)
    etcd = make_etcd(hosts[:1])
    north, south = make_site(hosts, "north", 1), make_site(hosts, "south", 1)
    meet = ("--store", etcd.url, "--job", "ours")
    with Fleet(tmp_path, *meet) as fleet:
        early = fleet.start_on(north[0], "--site", "north", tier="workers")
        early.wait_until(lambda: "holds no store" in early.output, "it waited")
        cloud = fleet.start_on(hosts[1], workers=0, tier="workers")
        # The home has no worker, so the optimizer's state is only ever at the sites.
        server = hosts[1].start(
            harness.program(), "serve", *meet, cwd=tmp_path, env=harness.environment(**fleet.env)
        )
        cloud.wait_until(lambda: len(cloud.members()) == 2, "the server joined")
        cloud.train_on()
        late = fleet.start_on(south[0], "--site", "south", tier="workers")
        wait_for_samples(cloud, 2)
        assert not cloud.events("left")

        cloud.end()
        early.finish()
        late.finish()
        assert server.wait(harness.PATIENCE) == 0
    assert (north.times_dialled(), south.times_dialled()) == (0, 0)
