# Rendered from deploy/chart by deploy/render-manifests. docs/kubernetes.md says how to use it.
---
# Source: bitshard/templates/network.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bitshard-nodes
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: bitshard
              app.kubernetes.io/instance: "bitshard"
    - ports: [{port: 9090}]
      from:
        - namespaceSelector: {}
---
# Source: bitshard/templates/network.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bitshard-router
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: router
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50051}, {port: 6379}]
      from:
        - podSelector: {}
    - ports: [{port: 9090}]
      from:
        - namespaceSelector: {}
---
# Source: bitshard/templates/nodes.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bitshard-shard-0
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  minAvailable: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
      bitshard/shard: "0"
---
# Source: bitshard/templates/nodes.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bitshard-shard-1
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  minAvailable: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
      bitshard/shard: "1"
---
# Source: bitshard/templates/nodes.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bitshard-shard-2
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  minAvailable: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
      bitshard/shard: "2"
---
# Source: bitshard/templates/routers.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bitshard-router
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: router
---
# Source: bitshard/templates/routers.yaml
# Routers read this only as they start, and then follow the cluster map, so a resize restarts none.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bitshard-nodes
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
data:
  BITSHARD_NODES: bitshard-shard-0-0.bitshard-nodes:7000,bitshard-shard-0-1.bitshard-nodes:7000,bitshard-shard-0-2.bitshard-nodes:7000,bitshard-shard-1-0.bitshard-nodes:7000,bitshard-shard-1-1.bitshard-nodes:7000,bitshard-shard-1-2.bitshard-nodes:7000,bitshard-shard-2-0.bitshard-nodes:7000,bitshard-shard-2-1.bitshard-nodes:7000,bitshard-shard-2-2.bitshard-nodes:7000
---
# Source: bitshard/templates/nodes.yaml
apiVersion: v1
kind: Service
metadata:
  name: bitshard-nodes
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  clusterIP: None
  # Replicas must find each other to elect the leader that makes them ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: node
  ports:
    - {name: node, port: 7000}
---
# Source: bitshard/templates/resize-rendered.yaml
# Carries no traffic. While this Service exists, the removal guard is in force in its namespace.
apiVersion: v1
kind: Service
metadata:
  name: bitshard-layout
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: layout
---
# Source: bitshard/templates/routers.yaml
apiVersion: v1
kind: Service
metadata:
  name: bitshard
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: router
  ports:
    - {name: grpc, port: 50051}
    - {name: resp, port: 6379}
---
# Source: bitshard/templates/routers.yaml
# A gRPC client keeps one connection to an address, so a ClusterIP would pin it to one router. This name resolves to
# every ready router, for clients that balance by round_robin.
apiVersion: v1
kind: Service
metadata:
  name: bitshard-grpc
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: router
  ports:
    - {name: grpc, port: 50051}
---
# Source: bitshard/templates/resize-rendered.yaml
# Not a Job: a Job cannot be changed, and one named after its layout would not run again when that layout returns.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bitshard-layout
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: layout
spec:
  replicas: 1
  # Two layouts must never be applied at once.
  strategy: {type: Recreate}
  # No deadline: moving the data takes as long as it takes.
  progressDeadlineSeconds: 2147483647
  revisionHistoryLimit: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: layout
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitshard
        app.kubernetes.io/instance: "bitshard"
        app.kubernetes.io/component: layout
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      # The removal guard reads the layout from this name, in the Service's endpoints.
      hostname: "3x3"
      subdomain: bitshard-layout
      terminationGracePeriodSeconds: 1
      initContainers:
        - name: apply
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args:
            - cluster
            - apply
            - --timeout=1h
            - --shard=bitshard-shard-0-0.bitshard-nodes:7000,bitshard-shard-0-1.bitshard-nodes:7000,bitshard-shard-0-2.bitshard-nodes:7000
            - --shard=bitshard-shard-1-0.bitshard-nodes:7000,bitshard-shard-1-1.bitshard-nodes:7000,bitshard-shard-1-2.bitshard-nodes:7000
            - --shard=bitshard-shard-2-0.bitshard-nodes:7000,bitshard-shard-2-1.bitshard-nodes:7000,bitshard-shard-2-2.bitshard-nodes:7000
          env:
            - name: BITSHARD_CLUSTER_SECRET_FILE
              value: "/etc/bitshard/cluster-secret"
            - name: BITSHARD_LOG_FORMAT
              value: "json"
            - name: BITSHARD_LOG_LEVEL
              value: "info"
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
      containers:
        # Only keeps the pod running. The image has no `sleep`, and a blank node that nothing can reach does as little.
        - name: idle
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [node, "--listen=127.0.0.1:7000", --data=/data/node, --threads=1, --log-level=error]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: scratch, mountPath: /data}
      volumes:
        - name: credentials
          projected:
            defaultMode: 288 # r--r-----
            sources:
              - secret:
                  name: bitshard
                  items:
                    - {key: cluster-secret, path: cluster-secret}
        - {name: scratch, emptyDir: {}}
---
# Source: bitshard/templates/routers.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bitshard-router
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: router
spec:
  replicas: 2
  minReadySeconds: 30
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitshard
        app.kubernetes.io/instance: "bitshard"
        app.kubernetes.io/component: router
      annotations:
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: bitshard
              app.kubernetes.io/instance: "bitshard"
              app.kubernetes.io/component: router
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: bitshard
              app.kubernetes.io/instance: "bitshard"
              app.kubernetes.io/component: router
      containers:
        - name: router
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [router, "--grpc=0.0.0.0:50051", "--resp=0.0.0.0:6379", "--http=0.0.0.0:9090"]
          envFrom:
            - configMapRef: {name: bitshard-nodes}
          env:
            - name: BITSHARD_ADMIN_TOKEN_FILE
              value: "/etc/bitshard/admin-token"
            - name: BITSHARD_CLUSTER_SECRET_FILE
              value: "/etc/bitshard/cluster-secret"
            - name: BITSHARD_LOG_FORMAT
              value: "json"
            - name: BITSHARD_LOG_LEVEL
              value: "info"
            - name: BITSHARD_READ_TOKEN_FILE
              value: "/etc/bitshard/read-token"
            - name: BITSHARD_WRITE_TOKEN_FILE
              value: "/etc/bitshard/write-token"
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 500m
              memory: 512Mi
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: resp, containerPort: 6379}
            - {name: http, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # New connections still arrive until every host has seen the pod leave the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
      volumes:
        - name: credentials
          projected:
            defaultMode: 288 # r--r-----
            sources:
              - secret:
                  name: bitshard
                  items:
                    - {key: cluster-secret, path: cluster-secret}
              - secret:
                  name: bitshard
                  items:
                    - {key: read-token, path: read-token}
                    - {key: write-token, path: write-token}
                    - {key: admin-token, path: admin-token}
---
# Source: bitshard/templates/nodes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bitshard-shard-0
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: node
    bitshard/shard: "0"
spec:
  serviceName: bitshard-nodes
  replicas: 3
  # After an outage no replica is ready until a majority runs. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
      bitshard/shard: "0"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitshard
        app.kubernetes.io/instance: "bitshard"
        app.kubernetes.io/component: node
        bitshard/shard: "0"
      annotations:
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: node
                  app.kubernetes.io/instance: bitshard
                  app.kubernetes.io/name: bitshard
                  bitshard/shard: "0"
              topologyKey: kubernetes.io/hostname
            weight: 100
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: bitshard
              app.kubernetes.io/instance: "bitshard"
              app.kubernetes.io/component: node
              bitshard/shard: "0"
      containers:
        - name: node
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          env:
            - name: BITSHARD_BLANK_READY_AFTER
              value: "35s"
            - name: BITSHARD_CACHE_SIZE
              value: "256Mi"
            - name: BITSHARD_CLUSTER_SECRET_FILE
              value: "/etc/bitshard/cluster-secret"
            - name: BITSHARD_FSYNC
              value: "always"
            - name: BITSHARD_LOG_FORMAT
              value: "json"
            - name: BITSHARD_LOG_LEVEL
              value: "info"
            - name: BITSHARD_MAX_MEMORY
              value: "2Gi"
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: "1"
              memory: 4Gi
          ports:
            - {name: node, containerPort: 7000}
            - {name: http, containerPort: 9090}
          # Loading the data may take up to an hour.
          startupProbe:
            httpGet: {path: /startupz, port: http}
            periodSeconds: 1
            failureThreshold: 3600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
      volumes:
        - name: credentials
          projected:
            defaultMode: 288 # r--r-----
            sources:
              - secret:
                  name: bitshard
                  items:
                    - {key: cluster-secret, path: cluster-secret}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
# Source: bitshard/templates/nodes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bitshard-shard-1
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: node
    bitshard/shard: "1"
spec:
  serviceName: bitshard-nodes
  replicas: 3
  # After an outage no replica is ready until a majority runs. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
      bitshard/shard: "1"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitshard
        app.kubernetes.io/instance: "bitshard"
        app.kubernetes.io/component: node
        bitshard/shard: "1"
      annotations:
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: node
                  app.kubernetes.io/instance: bitshard
                  app.kubernetes.io/name: bitshard
                  bitshard/shard: "1"
              topologyKey: kubernetes.io/hostname
            weight: 100
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: bitshard
              app.kubernetes.io/instance: "bitshard"
              app.kubernetes.io/component: node
              bitshard/shard: "1"
      containers:
        - name: node
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          env:
            - name: BITSHARD_BLANK_READY_AFTER
              value: "35s"
            - name: BITSHARD_CACHE_SIZE
              value: "256Mi"
            - name: BITSHARD_CLUSTER_SECRET_FILE
              value: "/etc/bitshard/cluster-secret"
            - name: BITSHARD_FSYNC
              value: "always"
            - name: BITSHARD_LOG_FORMAT
              value: "json"
            - name: BITSHARD_LOG_LEVEL
              value: "info"
            - name: BITSHARD_MAX_MEMORY
              value: "2Gi"
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: "1"
              memory: 4Gi
          ports:
            - {name: node, containerPort: 7000}
            - {name: http, containerPort: 9090}
          # Loading the data may take up to an hour.
          startupProbe:
            httpGet: {path: /startupz, port: http}
            periodSeconds: 1
            failureThreshold: 3600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
      volumes:
        - name: credentials
          projected:
            defaultMode: 288 # r--r-----
            sources:
              - secret:
                  name: bitshard
                  items:
                    - {key: cluster-secret, path: cluster-secret}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
# Source: bitshard/templates/nodes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: bitshard-shard-2
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: node
    bitshard/shard: "2"
spec:
  serviceName: bitshard-nodes
  replicas: 3
  # After an outage no replica is ready until a majority runs. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/name: bitshard
      app.kubernetes.io/instance: "bitshard"
      app.kubernetes.io/component: node
      bitshard/shard: "2"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitshard
        app.kubernetes.io/instance: "bitshard"
        app.kubernetes.io/component: node
        bitshard/shard: "2"
      annotations:
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: node
                  app.kubernetes.io/instance: bitshard
                  app.kubernetes.io/name: bitshard
                  bitshard/shard: "2"
              topologyKey: kubernetes.io/hostname
            weight: 100
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: bitshard
              app.kubernetes.io/instance: "bitshard"
              app.kubernetes.io/component: node
              bitshard/shard: "2"
      containers:
        - name: node
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          env:
            - name: BITSHARD_BLANK_READY_AFTER
              value: "35s"
            - name: BITSHARD_CACHE_SIZE
              value: "256Mi"
            - name: BITSHARD_CLUSTER_SECRET_FILE
              value: "/etc/bitshard/cluster-secret"
            - name: BITSHARD_FSYNC
              value: "always"
            - name: BITSHARD_LOG_FORMAT
              value: "json"
            - name: BITSHARD_LOG_LEVEL
              value: "info"
            - name: BITSHARD_MAX_MEMORY
              value: "2Gi"
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: "1"
              memory: 4Gi
          ports:
            - {name: node, containerPort: 7000}
            - {name: http, containerPort: 9090}
          # Loading the data may take up to an hour.
          startupProbe:
            httpGet: {path: /startupz, port: http}
            periodSeconds: 1
            failureThreshold: 3600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
      volumes:
        - name: credentials
          projected:
            defaultMode: 288 # r--r-----
            sources:
              - secret:
                  name: bitshard
                  items:
                    - {key: cluster-secret, path: cluster-secret}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
# Source: bitshard/templates/removal-guard.yaml
# Refuses to delete a shard's StatefulSet, or to lower its replicas, until the cluster has a layout without those pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bitshard-removal-guard.default
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  failurePolicy: Fail
  # Not the Deployment: once the last policy that reads Deployments is deleted, the API server never updates its cache
  # of them again (kubernetes/kubernetes#130887). It watches EndpointSlices for its own needs, so they stay current.
  paramKind: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice}
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets, statefulsets/scale]
        operations: [UPDATE, DELETE]
  matchConditions:
    - name: is-a-shard
      expression: oldObject.metadata.name.matches(r'^bitshard-shard-[0-9]+$')
    # Some tools apply nothing if a dry run of any object fails, and so would never start the move.
    - name: is-no-dry-run
      expression: "!request.dryRun"
    - name: does-not-orphan-the-pods
      expression: request.operation != 'DELETE' || request.options.?propagationPolicy.orValue('') != 'Orphan'
  variables:
    - name: shard
      expression: int(oldObject.metadata.name.substring(size('bitshard-shard-')))
    - name: podsBefore
      expression: oldObject.spec.?replicas.orValue(0)
    - name: podsAfter
      expression: "request.operation == 'DELETE' ? 0 : object.spec.?replicas.orValue(0)"
    # [shards, replicas] of the layout that the cluster has reached. The list is empty while a layout is being applied.
    - name: reached
      expression: >-
        (has(params.endpoints) && params.endpoints != null ? params.endpoints : [])
        .filter(pod, pod.conditions.ready).map(pod, pod.hostname.split('x').map(count, int(count)))
  validations:
    - expression: >-
        variables.podsAfter >= variables.podsBefore ||
        variables.reached.exists(layout, variables.shard >= layout[0] || variables.podsAfter >= layout[1])
      reason: Forbidden
      message: >-
        these pods may still hold data. To resize, wait for `kubectl rollout status deployment/bitshard-layout`,
        and apply again. To uninstall, first run `kubectl delete --cascade=foreground service/bitshard-layout`
---
# Source: bitshard/templates/removal-guard.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bitshard-removal-guard.default
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
spec:
  policyName: bitshard-removal-guard.default
  validationActions: [Deny]
  # Is looked up in the StatefulSet's namespace. A Service always has a slice, even when it has no pod.
  paramRef:
    selector:
      matchLabels: {kubernetes.io/service-name: bitshard-layout}
    parameterNotFoundAction: Allow
