#!/usr/bin/env bash
# install-cluster.sh DIR installs what tests/cluster runs: Debian's etcd and Slurm, and in DIR
# conda-forge's Kubernetes. The tests start servers of their own, so no system service is started
# or enabled. Tests skip whatever could not be installed.
set -euo pipefail
cd "$(dirname "$0")/.."
kubernetes=$1

if ((EUID != 0)); then
  echo "The cluster tests make network namespaces, so without root they skip." >&2
  exit 0
fi

# Debian starts a server when it is installed, unless this program forbids it.
policy=/usr/sbin/policy-rc.d
new_services=()
for program in etcd slurmctld slurmd munged; do
  command -v "$program" >/dev/null || new_services+=("${program/munged/munge}")
done
if ((${#new_services[@]} > 0)) && [[ ! -e $policy ]]; then
  trap 'rm -f "$policy"' EXIT
  printf '#!/bin/sh\nexit 101\n' >"$policy"
  chmod +x "$policy"
fi
scripts/install-packages.sh cluster
if [[ -d /run/systemd/system ]]; then
  for service in "${new_services[@]}"; do
    systemctl disable --now --quiet "$service" || true
  done
fi

if [[ -n ${SHOAL_TEST_KUBERNETES-} || -x $kubernetes/bin/kube-apiserver ]]; then
  exit 0
elif command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$PWD/$kubernetes" --override-channels \
    --channel conda-forge 'kubernetes-server=1.34' 'kubernetes-client=1.34'
else
  echo "There is no micromamba to install Kubernetes with, so its tests skip." >&2
fi
