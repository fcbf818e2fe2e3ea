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
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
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
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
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
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: bitshard
                    app.kubernetes.io/instance: "bitshard"
                    app.kubernetes.io/component: node
                    bitshard/shard: "0"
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
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          env:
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
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: bitshard
                    app.kubernetes.io/instance: "bitshard"
                    app.kubernetes.io/component: node
                    bitshard/shard: "1"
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
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          env:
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
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: bitshard
                    app.kubernetes.io/instance: "bitshard"
                    app.kubernetes.io/component: node
                    bitshard/shard: "2"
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
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          env:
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
# Source: bitshard/templates/apply.yaml
# Not a hook: `helm --wait` runs those once routers are ready, and routers are ready only once this has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: bitshard-apply-1
  labels:
    app.kubernetes.io/name: bitshard
    app.kubernetes.io/instance: "bitshard"
    app.kubernetes.io/component: apply
spec:
  # A retry could undo a later release's layout. The cluster finishes a recorded change by itself.
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bitshard
        app.kubernetes.io/instance: "bitshard"
        app.kubernetes.io/component: apply
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      restartPolicy: Never
      containers:
        - name: apply
          image: "bitshard:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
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
      volumes:
        - name: credentials
          projected:
            defaultMode: 288 # r--r-----
            sources:
              - secret:
                  name: bitshard
                  items:
                    - {key: cluster-secret, path: cluster-secret}
