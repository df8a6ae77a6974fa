#!/usr/bin/env bash
# setup.sh BUILD_DIR [TARGETS] makes .venv and installs Shoal in it, editable. The C++ tests are
# configured in the same tree, so that they share its libraries. TARGETS, a CMake list, limits
# what is built now. A second run compiles only what has changed.
set -euo pipefail
cd "$(dirname "$0")/.."
build_dir=$1
targets=${2:-all}
python=${PYTHON:-python3}

groups=(build test cache data)
# A Python from pyenv or conda brings its own headers and venv module.
"$python" - 2>/dev/null <<'END' || groups+=(python)
import ensurepip, os, sysconfig
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
END
scripts/install-packages.sh "${groups[@]}"

if [[ ! -x .venv/bin/pip ]]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "Shoal needs Python 3.10 or later. Name one, as in: make setup PYTHON=python3.12" >&2
    exit 1
  fi
  "$python" -m venv .venv
fi

echo "Building Shoal into .venv. The first time, with PyTorch to fetch, takes several minutes."
# An isolated build gets new paths each time, and would compile everything again.
install=(.venv/bin/python -m pip install --quiet --disable-pip-version-check)
sed -n 's/^requires = //p' pyproject.toml | tr -d '[],' | xargs "${install[@]}"
"${install[@]}" --no-build-isolation --editable '.[dev]' \
  --config-settings "build-dir=$build_dir" \
  --config-settings "build.targets=$targets" \
  --config-settings cmake.define.SHOAL_TESTS=ON
