# yaml-language-server: $schema=../deploy/job.schema.json
#
#   shoal submit examples/job.yaml
#   shoal submit examples/job.yaml --to slurm --dry-run
version: 1
name: fashion
command: fashion_mnist.py --epochs 3
image: shoal:0.1.0  # for Kubernetes, as deploy/Dockerfile builds it
workers: {min: 2, max: 4}
devices: cpu
cpus: 1
time_limit: 30m
run:
  snapshot_every: 1m
