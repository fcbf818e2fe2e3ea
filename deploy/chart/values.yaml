# Changing `shards` or `replicas` moves the data while the cluster keeps serving.
shards: 3
# Nodes in each shard: 1, 3 or 5.
replicas: 3

image:
  # Build the image from deploy/Dockerfile, and push it to a registry that the cluster can pull from.
  repository: bitshard
  # If empty, the chart's appVersion is used.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # A Secret with the keys cluster-secret, read-token, write-token and admin-token. If empty, the chart generates the
  # Secret, and keeps it across upgrades and after an uninstall.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key. If set, clients must use TLS.
  secretName: ""

clusterTls:
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS between routers and nodes.
  secretName: ""
  # The name that a node's certificate is checked against.
  serverName: bitshard

log:
  format: json
  level: info

# Annotations for every node and router pod.
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9090"

# How long a restarted pod must be ready before the next pod restarts, so that DNS has its new address by then.
minReadySeconds: 30

node:
  # The most data that each node may hold. Keep it at about half of the container's memory limit.
  maxMemory: 2Gi
  cacheSize: 256Mi
  fsync: always
  # Kubernetes does not allow changing `size` or `className` after the install.
  storage:
    size: 10Gi
    # If empty, the default storage class is used.
    className: ""
  resources:
    requests:
      cpu: "1"
      memory: 4Gi
    limits:
      memory: 4Gi
  # If true, a replica stays pending rather than run on the same host as another replica of its shard.
  requireSeparateHosts: false
  # Extra environment variables, as NAME: value.
  env: {}
  nodeSelector: {}
  tolerations: []

router:
  count: 2
  resources:
    requests:
      cpu: 500m
      memory: 512Mi
    limits:
      memory: 2Gi
  # Extra environment variables, such as BITSHARD_MAX_CONNECTIONS: 20000.
  env: {}
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  annotations: {}

# The Jobs that run `bitshard cluster apply`.
apply:
  timeout: 1h
  # If true, a shard that has lost its data is recreated empty. Set this for one upgrade only.
  acceptDataLoss: false

networkPolicy:
  enabled: true
  # Who may reach the routers. The default is every pod in the release's namespace.
  clientsFrom:
    - podSelector: {}
  # Who may read metrics. The default is every pod in any namespace.
  metricsFrom:
    - namespaceSelector: {}
