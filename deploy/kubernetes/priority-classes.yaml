# What a job file's `priority` means on a cluster. An administrator applies this once.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: shoal-low
value: -5
preemptionPolicy: Never
description: Shoal jobs that give way to any ordinary pod.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: shoal-high
value: 5
preemptionPolicy: Never
description: Shoal jobs that are scheduled before ordinary pods, and evict none.
