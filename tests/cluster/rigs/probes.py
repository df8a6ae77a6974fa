"""Finds the programs of tests/cluster/probes."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def probe(name):
    """From the tree that `make setup` builds, or the one that SHOAL_TEST_BUILD names."""
    path = ROOT / os.environ.get("SHOAL_TEST_BUILD", "build/dev") / "tests/cluster/probes" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is not built; run `make setup`")
    return path
