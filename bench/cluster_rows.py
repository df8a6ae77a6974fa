"""The cluster benchmarks. Each row is a function that measures one round and yields its figures."""

import time

from cluster_job import MODEL_BYTES, cluster, link_speed
from harness import TrialError
from rows import Figure

LINK = "1gbit"
# Shoal measures its links in the first step, and may then move chunks for a few more.
WARM_UP = 4
TIMED = 8


def ddp_step(rates, steps=TIMED, congestion_control=None):
    with cluster(rates, len(rates)) as job:
        job.start_ddp(congestion_control)
        # DDP rebuilds its buckets after the first step.
        return job.step_seconds(2, steps)


def shoal_step(rates, redundancy=0):
    with cluster(rates, len(rates)) as job:
        for host in job.hosts:
            job.start_shoal(host, redundancy=redundancy)
        return job.step_seconds(WARM_UP, TIMED)


def step():
    rates = [LINK] * 4
    speed = link_speed(LINK)
    # Each host sends three quarters of a gradient, and as much of the weights.
    limit = 1.5 * MODEL_BYTES / speed
    # Shoal asks for CUBIC, so DDP gets the better of that and the system's choice.
    ddp, ddp_range = min(ddp_step(rates), ddp_step(rates, congestion_control="cubic"))
    for redundancy, most in [(0, 1.05), (1, 1.25)]:
        ours, our_range = shoal_step(rates, redundancy)
        yield Figure(
            f"25M, 4 hosts, R={redundancy}: part of the links' limit",
            limit / ours,
            f"{ours:.3f} s against {limit:.3f} s at {speed * 8e-6:.0f} Mbit/s",
            at_least=0.9 if redundancy == 0 else None,
        )
        yield Figure(
            f"25M, 4 hosts, R={redundancy}: time over DDP's",
            ours / ddp,
            f"{ours:.3f} s ({our_range}) against {ddp:.3f} s ({ddp_range})",
            at_most=most,
        )


def bytes_in_a_step(workers):
    with cluster([LINK] * 2, 2 * workers) as job:
        # The sleep makes the workers equal, and leaves the links quiet just after each commit.
        log, _ = [job.start_shoal(host, workers, sleep=0.2) for host in job.hosts]
        log.wait_for_steps(WARM_UP)
        steps = 4
        before = sum(host.traffic().sent for host in job.hosts)
        log.wait_for_steps(steps)
        after = sum(host.traffic().sent for host in job.hosts)
        for commit in log.events["commit"][-steps:]:
            if len({share["member"] for share in commit["shares"]}) != job.workers:
                raise TrialError(f"a worker had no share of step {commit['step']}")
    return (after - before) / steps


def host_sums():
    one, two = bytes_in_a_step(1), bytes_in_a_step(2)
    yield Figure(
        "2 hosts: bytes with 2 workers each, over 1 each",
        two / one,
        f"{two / 1e6:.1f} MB a step against {one / 1e6:.1f} MB",
        at_most=1.05,
    )


def join(holders):
    """Seconds from joining until Job() returns, and the speed at which its part then comes."""
    with cluster([LINK] * holders + ["3gbit"], holders) as job:
        # The holders are in the middle of long pieces, so their links are free.
        job.hold(WARM_UP)
        job.hold(WARM_UP + 1)
        log, *_ = [job.start_shoal(host) for host in job.hosts[:holders]]
        job.wait_for_notes("the holders trained", holders, step=WARM_UP)
        joiner = job.hosts[holders]
        job.start_shoal(joiner)
        (ready,) = job.wait_for_notes("the joiner was ready", host=joiner.name, step=None)
        job.release(WARM_UP)

        def part():
            return log.events["health"][-1]["holdings"][-1]["bytes"]

        def has_its_part():
            quiet = time.time() - log.events["health"][-1]["time"] > 1.5
            return len(log.events["commit"]) > WARM_UP and part() > 0 and quiet

        log.wait_until(lambda: log.events["health"] and has_its_part(), "the joiner had its part")
        copying = log.events["health"][-1]["time"] - log.events["commit"][WARM_UP]["time"]
        return ready["time"] - log.events["joined"][-1]["time"], part() / copying


def joiner():
    (one, one_speed), (three, three_speed) = join(1), join(3)
    yield Figure(
        "joiner at 3 Gbit/s: ready sooner from 3 holders than 1",
        one / three,
        f"{three:.3f} s against {one:.3f} s",
        at_least=2.5,
    )
    yield Figure(
        "joiner at 3 Gbit/s: speed of its copies, 3 holders over 1",
        three_speed / one_speed,
        f"{three_speed * 8e-6:.0f} Mbit/s against {one_speed * 8e-6:.0f}",
    )


def silence(name, etcd):
    with cluster([LINK] * 4, 4) as job:
        first, *others = job.hosts
        if etcd:
            job.use_etcd()
        # The first host gets the store, and its worker coordinates.
        log = job.start_shoal(first, redundancy=1)
        log.wait_until(lambda: log.events["joined"], "the first worker joined")
        log, *_ = [job.start_shoal(host, redundancy=1) for host in others]
        job.start_of(WARM_UP)
        job.hosts.cut(first if etcd else others[-1])
        cut = time.time()

        log.wait_until(lambda: log.events["left"], "the host was given up")
        given_up = log.events["left"][0]["time"] - cut
        # The step in hand is committed without the host, and its weights have reached a worker.
        resumed = job.start_of(WARM_UP + 1) - cut
        log.wait_for_steps(1)
        if log.steps_lost() or resumed < given_up:
            raise TrialError("the job went back to a snapshot, or the host was cut off too late")
    yield Figure(
        f"25M, R=1, {name} goes silent: seconds until the next step",
        resumed,
        f"given up after {given_up:.2f} s",
        at_most=5,
    )


def silent_host():
    yield from silence("a host", etcd=False)


def silent_store():
    yield from silence("with etcd, the store's host", etcd=True)


def step_with_slow_host(rates, capacity, steps):
    with cluster(rates, len(rates)) as job:
        *fast, slow = job.hosts
        log, *_ = [job.start_shoal(host) for host in fast]
        job.start_shoal(slow, capacity=capacity)
        # Until a step has passed in which no chunk moved.
        log.wait_for_steps(WARM_UP)
        log.wait_until(
            lambda: log.events["health"][-1]["time"] < log.events["commit"][-2]["time"],
            "the chunks were in place",
        )
        seconds, words = job.step_seconds(len(log.events["commit"]), steps, all_train=False)
        held = {each["member"]: each["bytes"] for each in log.events["health"][-1]["holdings"]}
        (member,) = (number for number, it in log.members.items() if it["host"] == slow.name)
    return seconds, f"{seconds:.2f} s ({words}; it owns {held[member] / sum(held.values()):.0%})"


def slow_host():
    rates = [LINK] * 3 + ["250mbit"]
    ddp, _ = ddp_step(rates, steps=2)
    ours, our_words = step_with_slow_host(rates, 1, 5)
    # This capacity makes up for the link, so that the host owns as much as the others.
    even, even_words = step_with_slow_host(rates, 8, 2)
    name = "25M, one of 4 links at 250 Mbit/s"
    yield Figure(f"{name}: speed over DDP's", ddp / ours, f"{our_words} against {ddp:.2f} s")
    yield Figure(f"{name}: speed over that with equal parts", even / ours, f"against {even_words}")


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (step, host_sums, joiner, silent_host, silent_store, slow_host)
}
