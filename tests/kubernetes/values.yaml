# Nine nodes and two routers on one small host.
shards: 2
replicas: 3
minReadySeconds: 6
apply:
  timeout: 4m
node:
  maxMemory: 128Mi
  cacheSize: 16Mi
  storage:
    size: 1Gi
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
router:
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
