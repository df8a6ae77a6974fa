"""Each command and flag here is a promise: a release may add to them, and never drop or rename one.

A new one must be listed, so that it is held to the promise too.
"""

import re

import harness
import pytest

REACHING = (
    "--join --store --store-ca --store-cert --store-key --store-user --store-password-file --job "
    "--token-file --plaintext"
)
JOINING = f"{REACHING} --advertise --ports --host --site --join-wait --rejoin-wait"
MARKET = "--prices --preemptions --availability"
# What each one's help lists: its flags, and the commands under it.
COMMANDS = {
    "": (
        "--version run check serve status report doctor export submit queue logs cancel scheduler "
        "gpus sim fit cloud"
    ),
    "run": (
        "-n --workers --run-dir --fresh --redundancy --encoding --capacity --restarts --transport "
        "--sync --compression --snapshot-every --keep-snapshots --snapshot-to --spot-metadata "
        "--spot-margin --silence --python --dashboard --tensorboard --cost-per-hour --listen "
        f"--min-workers {JOINING}"
    ),
    "check": "--json --python",
    "serve": f"--run-dir --capacity --transport {JOINING}",
    "status": "--json",
    "report": "-o --output --trace --tensorboard --first-step --last-step --json --serve",
    "doctor": f"--python --json {REACHING}",
    "export": "--ema --json",
    "submit": "--to -y --yes --fresh --dry-run --json",
    "queue": "--all --json",
    "logs": "-f --follow",
    "cancel": "--json",
    "scheduler": "--config --dry-run --once drain undrain cancel usage",
    "scheduler drain": "--json --reason",
    "scheduler undrain": "--json",
    "scheduler cancel": "--json",
    "scheduler usage": "--json --days",
    "gpus": "--from --json",
    "sim": "--gpus --jobs --speeds --mps --policy --restart-cost --tenant --seed --html --json",
    "fit": "--mps --speeds --json",
    "cloud": "plan sim up status down",
    "cloud plan": f"{MARKET} --top --json",
    "cloud sim": f"{MARKET} --policy --warning --starts --seed --html --json",
    "cloud up": "-y --yes --fresh --dry-run --json",
    "cloud status": "--bucket --json",
    "cloud down": "--bucket --now --purge --json",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_and_commands(command, tmp_path):
    text = harness.shoal(*command.split(), "--help", cwd=tmp_path).stdout
    flags = ",".join(re.findall(r"^  (-[\w,-]+)", text, re.MULTILINE)).split(",")
    listed = text.partition("Subcommands:")[2].partition("\n\n")[0]
    names = re.findall(r"^  ([a-z]+) ", listed, re.MULTILINE)
    assert {*flags, *names} == {"-h", "--help", *COMMANDS[command].split()}
    assert {f"{command} {name}".strip() for name in names} <= COMMANDS.keys()


def test_the_hidden_flag_of_submitted_scripts(tmp_path):
    assert "SCRIPT is required" in harness.shoal("run", "--submitted", cwd=tmp_path).stderr
    assert "not expected" in harness.shoal("run", "--unknown", cwd=tmp_path).stderr
