version: 1
name: sample
command: python train.py servers
launcher: shoal
run_dir: runs/sample
env: {GREETING: hello}
setup: [echo setting up]
stage: echo staging
image: registry.example/sample:1
workers: {min: 2, max: 8, per_host: 2}
devices: gpu
cpus: 3
memory: 8GiB
gpu_memory: 9GiB
priority: high
time_limit: 4h
grace: 90s
resumable: true
run: {redundancy: 2, encoding: parity, snapshot_every: 5m, keep_snapshots: 3}
slurm: {partition: long}
kubernetes:
  namespace: research
  volumes:
    - {path: /data, claim: datasets, read_only: true}
cloud:
  steps: 450k
  batch: 256
  parameters: 25.6M
  speeds: {A10G: 780, L4: 610}
  regions: [us-east-1, us-east-2]
  deadline: 2d
  budget: 300
ec2:
  bucket: my-bucket
  instance_profile: shoal-node
