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
  # The step that each generated credential's change has reached: add, and then finish. For example, write-token: add.
  rotate: {}
  # How long a changed Secret may take to reach every pod. The cluster secret's next step is refused until then.
  settleSeconds: 120

tls:
  # A Secret with tls.crt and tls.key. If set, clients must use TLS.
  secretName: ""
  # If true, clients without TLS are served too, so that they can change over one by one.
  optional: false

clusterTls:
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS between routers and nodes.
  secretName: ""
  # The name that a node's certificate is checked against.
  serverName: bitshard
  # accept, prefer or require. A running cluster turns TLS on by two upgrades: prefer, and then require.
  mode: require

log:
  format: json
  level: info

# Labels for every object and pod.
commonLabels: {}
# Labels for every pod.
podLabels: {}
# Annotations for every node and router pod.
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9090"

# The account of every pod. bitshard never calls the Kubernetes API, so no pod mounts the account's token.
serviceAccount:
  create: false
  # If empty, a created account has the release's name, and otherwise the namespace's default account is used.
  name: ""
  annotations: {}

# Fields for the security context of every pod, and of every container. Each replaces the chart's field of that name,
# and "" removes it. On OpenShift, set runAsUser, runAsGroup and fsGroup to "".
podSecurityContext: {}
securityContext: {}

# How long a restarted pod must be ready before the next pod restarts, so that DNS has its new address by then.
# A node with an empty volume also waits this long for its shard to claim it, before it counts as new and ready.
minReadySeconds: 30

node:
  # A node's own memory. The rest of its data is on its volume, and the rest of the container's memory caches that.
  # Until an upgrade from release 0.1 has finished, all the data must fit.
  maxMemory: 2Gi
  # A size at which a shard refuses more data. If empty, it takes as much as its volumes hold.
  maxData: ""
  # A part of maxMemory.
  cacheSize: 256Mi
  fsync: always
  # Give one and a half times the data. Kubernetes does not allow changing `size` or `className` after the install.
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
  # The chart adds its own term, which keeps a shard's replicas apart.
  affinity: {}
  priorityClassName: ""
  extraVolumes: []
  extraVolumeMounts: []

# The pods that resize and back up share the routers' nodeSelector, tolerations, node affinity and priority class.
router:
  count: 2
  resources:
    requests:
      cpu: 500m
      memory: 512Mi
    limits:
      memory: 2Gi
  # Lets Redis clients run Lua scripts. Each running script may take 64 MiB.
  enableScripts: false
  # The HOST:PORT that Redis clients in cluster mode are told, such as that of the Service or of a proxy before it.
  # If empty, each is told the address of the pod that it has reached.
  announce: ""
  # Extra environment variables, such as BITSHARD_MAX_CONNECTIONS: 20000.
  env: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  extraVolumes: []
  extraVolumeMounts: []

service:
  type: ClusterIP
  annotations: {}

# The routers' web console, on port 8080 of the Service. It has the routers' tokens and TLS.
console:
  enabled: false
  ingress:
    # If set, an Ingress leads from this name to the console. Its controller must be in networkPolicy.consoleFrom.
    host: ""
    className: ""
    # The Secret with the certificate for that name.
    tlsSecretName: ""
    annotations: {}

# The pods that run `bitshard cluster apply`.
apply:
  timeout: 1h
  # If true, a shard that has lost its data is recreated empty. Set this for one upgrade only.
  acceptDataLoss: false

# Manifests that are only rendered include an admission policy, which refuses to remove pods that hold data.
removalGuard:
  # The policy belongs to no namespace. If you may not create it, have an administrator apply it, and set this to false.
  create: true

backup:
  # Where backups go: either s3://BUCKET/PREFIX/, or the name of a PersistentVolumeClaim that you have made.
  url: ""
  claimName: ""
  # When to back up, such as "0 3 * * *". If empty, backups and restores run only when you start them.
  schedule: ""
  timeZone: Etc/UTC
  # How many backups to keep.
  keep: 7
  # A backup that takes longer is stopped, so that it cannot hold up the next ones.
  deadlineSeconds: 21600
  # The name of the backup to restore. If empty, the newest is restored.
  restoreFrom: ""
  # Flags for `bitshard restore`, such as --keep-existing.
  restoreFlags: []
  # A Secret whose keys become environment variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  existingSecret: ""
  # Extra environment variables, such as AWS_REGION: eu-west-1.
  env: {}
  # An account for these pods alone, if the bucket admits by identity.
  serviceAccountName: ""
  # If empty, the routers' resources are used.
  resources: {}
  extraVolumes: []
  extraVolumeMounts: []

# Objects for the Prometheus Operator and for Grafana's sidecar, with the labels by which those find them.
monitoring:
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Set this to a little more than the time between two backups.
    backupOverdueHours: 26
  dashboard:
    enabled: false
    # If empty, the label is grafana_dashboard: "1".
    labels: {}

networkPolicy:
  enabled: true
  # Who may reach the routers. The default is every pod in the release's namespace.
  clientsFrom:
    - podSelector: {}
  # Who may reach the console, besides those.
  consoleFrom: []
  # Who may read metrics. The default is every pod in any namespace.
  metricsFrom:
    - namespaceSelector: {}
