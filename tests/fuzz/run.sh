#!/usr/bin/env bash
# run.sh BUILD_DIR SECONDS [TARGET...] fuzzes each target for that long. What it learns stays in
# BUILD_DIR/corpus for the next run, and an input that fails goes to BUILD_DIR/findings.
set -euo pipefail
build=$1
seconds=$2
shift 2
fuzzer=$build/tests/fuzz/fuzzer
targets=("$@")
((${#targets[@]} > 0)) || mapfile -t targets < <(env -u SHOAL_FUZZ_TARGET "$fuzzer")

# An export syncs its file, which on a disk would take most of the time.
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm

status=0
for target in "${targets[@]}"; do
  corpus=$build/corpus/$target
  log=$build/findings/$target.log
  mkdir -p "$corpus" "$build/findings"
  if SHOAL_FUZZ_TARGET=$target SHOAL_FUZZ_CORPUS=$corpus "$fuzzer" "$corpus" \
    -max_total_time="$seconds" -timeout=20 -artifact_prefix="$build/findings/$target-" 2>"$log"; then
    echo "$target: $(tail -n 1 "$log")"
  else
    grep -v '^#[0-9]' "$log" | tail -n 60
    echo "$target: FAILED. To repeat it: SHOAL_FUZZ_TARGET=$target $fuzzer FILE"
    status=1
  fi
done
exit $status
