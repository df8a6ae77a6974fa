"""A short run of the kill campaign."""

import json
import subprocess
import sys

import harness
import pytest

CAMPAIGN = harness.HERE.parents[1] / "bench" / "kill_campaign.py"


@pytest.mark.parametrize(("encoding", "redundancy"), [("mirror", "1"), ("parity", "2")])
def test_many_kills_leave_the_bits_of_an_undisturbed_run(tmp_path, encoding, redundancy):
    flags = ["--kills", "30", "--encoding", encoding, "--redundancy", redundancy]
    campaign = subprocess.run(
        [sys.executable, CAMPAIGN, *flags, "--keep", tmp_path],
        env=harness.environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert campaign.returncode == 0, campaign.stdout + campaign.stderr
    result = json.loads(campaign.stdout)
    assert result["bit_identical"]
    assert result["of_coordinator"] > 0
    assert result["of_leader"] > 0
