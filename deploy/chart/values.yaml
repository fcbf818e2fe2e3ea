# Changing either of these moves the data while the cluster serves.
shards: 3
# Nodes in each shard: 1, 3 or 5.
replicas: 3

image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: bitshard
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # A Secret with the keys cluster-secret, read-token, write-token and admin-token.
  # Empty: the chart generates one, and keeps it across upgrades and after an uninstall.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key. Clients must then use TLS.
  secretName: ""

clusterTls:
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS between routers and nodes.
  secretName: ""
  # A name that the certificate carries.
  serverName: bitshard

log:
  format: json
  level: info

# For every pod.
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9090"

# A restarted pod must be ready for this long before the next one restarts, so that DNS has caught up with it.
minReadySeconds: 30

node:
  # The most data on each node. Keep it at about half of the memory limit.
  maxMemory: 2Gi
  cacheSize: 256Mi
  fsync: always
  # Kubernetes does not let these two change after the install.
  storage:
    size: 10Gi
    # Empty: the default class.
    className: ""
  resources:
    requests:
      cpu: "1"
      memory: 4Gi
    limits:
      memory: 4Gi
  # True: a replica stays pending rather than share a host with another of its shard.
  requireSeparateHosts: false
  # More settings, as NAME: value.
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
  # More settings, such as BITSHARD_MAX_CONNECTIONS: 20000.
  env: {}
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  annotations: {}

# The Jobs that run `bitshard cluster apply`.
apply:
  timeout: 1h
  # For one upgrade only: make a shard anew if it has lost its data.
  acceptDataLoss: false

networkPolicy:
  enabled: true
  # Who may reach the routers. Here, the pods of the release's namespace.
  clientsFrom:
    - podSelector: {}
  # Who may read metrics. Here, the pods of every namespace.
  metricsFrom:
    - namespaceSelector: {}
