version: 1
platform: server
gpus: all
policy: shoal
restart_cost: 10s
profile_time: 0s
max_grace: 10m
max_jobs: 100
state_dir: /home/alice/state
socket: /home/alice/run/socket
dashboard: "off"
defaults: {share: 1}
tenants:
  vision: {users: "*", share: 2, quota: 3.5, max_priority: 50}
