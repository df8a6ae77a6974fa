#!/bin/sh
# Trains the Fashion-MNIST example on four unequal workers. Arguments go to fashion_mnist.py.
set -eu

examples=$(dirname "$0")
if ! command -v shoal >/dev/null; then
  echo "The shoal command is not on PATH. Run 'make demo', or activate its environment." >&2
  exit 2
fi

echo "Training a CNN on Fashion-MNIST with four workers."
echo "Their devices are emulated: each also sleeps for 1, 1, 2 or 4 units of time a sample."
export OMP_NUM_THREADS=1
exec shoal run -n 4 --fresh --run-dir runs/demo \
  "$examples/unequal.py" "$examples/fashion_mnist.py" "$@"
