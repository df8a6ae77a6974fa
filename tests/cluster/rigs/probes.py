"""Runs the programs of tests/cluster/probes."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def probe(name):
    """From the tree that `make setup` builds, or the one that SHOAL_TEST_BUILD names."""
    path = ROOT / os.environ.get("SHOAL_TEST_BUILD", "build/dev") / "tests/cluster/probes" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is not built; run `make setup`")
    return path


class LinkEnd:
    """A net_probe, which listens on all of a host's interfaces."""

    def __init__(self, host, *flags, token="the job's token"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"SHOAL_TOKEN": token}
        self.process = host.start(probe("net_probe"), *flags, env=environment, **pipes)
        self.address = self.process.stdout.readline().strip()
        self.heard = []

    def begin(self, *peers, send=1, expect=0):
        """Sends `send` MiB to each peer, and is done when `expect` MiB have come in as well."""
        addresses = [getattr(peer, "address", peer) for peer in peers]
        print(send, expect, *addresses, file=self.process.stdin, flush=True)
        return self

    def next(self, skipping=()):
        """Waits for a line, which starts with done, closed, refused, unreachable or stranger."""
        while True:
            self.heard.append(self.process.stdout.readline().strip())
            if not self.heard[-1].startswith(tuple(skipping)):
                return self.heard[-1]

    def figures(self):
        """Waits until it is done."""
        kind, *pairs = self.next(skipping=["stranger"]).split()
        assert kind == "done", self.heard
        return {name: float(value) for name, value in (pair.split("=") for pair in pairs)}
