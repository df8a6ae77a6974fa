#!/usr/bin/env bash
# install-packages.sh GROUP... installs the missing packages of those groups of cmake/packages.txt.
# Where it cannot, it says what to install and lets the build go on, since the same libraries may
# have come from elsewhere.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=()
while read -r group packages; do
  if [[ " $* " == *" $group "* ]]; then
    read -ra packages <<<"$packages"
    wanted+=("${packages[@]}")
  fi
done <cmake/packages.txt

if ! command -v apt-get >/dev/null; then
  echo "There is no apt-get here. Shoal needs this system's equivalents of: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  status=$(dpkg-query --show --showformat '${db:Status-Abbrev}' "$package" 2>/dev/null || true)
  [[ $status == *[ih]i* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Missing system packages: ${missing[*]}"
as_root=()
if ((EUID != 0)); then
  as_root=(sudo)
  if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || sudo -v; }; then
    echo "Going on without them. As root, run: apt-get install ${missing[*]}" >&2
    exit 0
  fi
fi

apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
# A broken source of other software must not stop the installation.
"${apt[@]}" update || echo "apt-get update failed; trying the lists that are here." >&2
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
