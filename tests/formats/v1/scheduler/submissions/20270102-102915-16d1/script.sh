#!/usr/bin/env bash
shoal_run_dir=/home/alice/shoal-runs/waiting
shoal_folder=/home/alice/submissions/20270102-102915-16d1
umask 022
if [[ $SHOAL_PLACE ]]; then echo "shoal: starting on $SHOAL_PLACE" >&2; fi
set -e
trap 'echo "shoal: $shoal_step failed with status $? on $(uname -n)" >&2; exit 69' EXIT
trap 'trap - EXIT; exit 75' TERM USR1
shoal_step='entering workdir'
cd -- /home/alice
unset SHOAL_TOKEN SHOAL_FRESH SHOAL_HOST SHOAL_JOB SHOAL_JOIN SHOAL_LISTEN SHOAL_MIN_WORKERS SHOAL_RUN_DIR SHOAL_STORE SHOAL_TOKEN_FILE SHOAL_WORKERS
export PATH=$PATH:/opt/shoal/bin
shoal_step='starting shoal'
hash shoal
export SHOAL_SUBMITTED=1
exec shoal run -n 1 --run-dir "$shoal_run_dir" --silence=30s \
  train.py servers
