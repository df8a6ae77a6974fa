"""Runs clang-tidy on every C++ file of a build tree, except those that passed before unchanged.

Parsing the headers costs seconds for each file, so a pass is remembered under a hash of all that
could change the verdict. The hash leaves out the checkout's path, so that clones share passes.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = [ROOT / name for name in ("src", "tests", "bench")]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shoal" / "tidy"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).digest()


def verdict_key(entry: dict[str, str], version: bytes) -> str | None:
    """Hashes the settings, the command and every included file. None if it does not preprocess."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    listing = subprocess.run(
        [*command, "-M", "-MT", "-"], cwd=entry["directory"], capture_output=True, text=True
    )
    if listing.returncode != 0:
        return None
    included = [Path(entry["directory"], name) for name in shlex.split(listing.stdout)[1:]]
    source = Path(entry["file"])
    settings = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    key = hashlib.sha256(version + shlex.join(command).replace(str(ROOT), "").encode())
    for path in [Path(__file__), *settings, *included]:
        if path.is_file():
            key.update(digest(path))
    return key.hexdigest()


def passes(entry: dict[str, str], build: Path, version: bytes) -> bool:
    key = verdict_key(entry, version)
    if key and (PASSES / key).exists():
        return True
    # The commands are meant for GCC, some of whose options Clang does not know.
    options = ["--quiet", "--extra-arg=-Wno-unknown-warning-option"]
    result = subprocess.run(
        ["clang-tidy", "-p", build, *options, entry["file"]], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    elif key:
        (PASSES / key).touch()
    return result.returncode == 0


def sources_of(entry: dict[str, str]) -> list[Path]:
    """With those that it includes, if it is a file through which several are compiled together."""
    file = Path(entry["file"]).resolve()
    together = re.findall(r'#include "(.*)"', file.read_text()) if file.suffix == ".cxx" else []
    return [file, *(Path(name).resolve() for name in together)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a tree with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", help="check only these files or folders")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    wanted = [path.resolve() for path in args.paths] or FOLDERS
    entries = [
        entry
        for entry in json.loads((args.build / "compile_commands.json").read_text())
        if any(source.is_relative_to(path) for source in sources_of(entry) for path in wanted)
    ]
    if not entries:
        parser.error(f"{args.build} compiles none of those files")
    version = subprocess.check_output(["clang-tidy", "--version"])
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda entry: passes(entry, args.build, version), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
