{{- $name := include "bitshard.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  clusterIP: None
  # Replicas must find each other to elect the leader that makes them ready.
  publishNotReadyAddresses: true
  selector: {{- include "bitshard.identity" (list . "node") | nindent 4 }}
  ports:
    - {name: node, port: 7000}
{{- range $shard := until (int .Values.shards) }}
{{- $pods := list $ "node" $shard }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-shard-{{ $shard }}
  labels: {{- include "bitshard.labels" $pods | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ $.Values.replicas }}
  # After an outage no replica is ready until a majority runs. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: {{ $.Values.minReadySeconds }}
  selector: {{- include "bitshard.selector" $pods | nindent 4 }}
  template:
    metadata:
      labels: {{- include "bitshard.podLabels" $pods | nindent 8 }}
      annotations: {{- toYaml $.Values.podAnnotations | nindent 8 }}
    spec:
      {{- $affinity := dict "affinity" (include "bitshard.nodeAffinity" $pods | fromYaml) }}
      {{- include "bitshard.pod" (list $ (merge $affinity (omit $.Values.node "affinity"))) | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {{- include "bitshard.selector" $pods | nindent 12 }}
      containers:
        - name: node
          {{- include "bitshard.container" $ | nindent 10 }}
          args: [node, "--listen=0.0.0.0:7000", "--http=0.0.0.0:9090", --data=/data/node]
          {{- with $.Values.node }}
          {{- $env := dict "BITSHARD_MAX_MEMORY" .maxMemory "BITSHARD_CACHE_SIZE" .cacheSize "BITSHARD_FSYNC" .fsync }}
          {{- with .maxData }}{{ $_ := set $env "BITSHARD_MAX_DATA" . }}{{ end }}
          {{- /* A wiped node looks new until its peers call, which they cannot before DNS has its address. */}}
          {{- $_ := set $env "BITSHARD_BLANK_READY_AFTER" (printf "%ds" (add $.Values.minReadySeconds 5)) }}
          env: {{- include "bitshard.env" (list $ $env .env) | trim | nindent 12 }}
          resources: {{- toYaml .resources | nindent 12 }}
          {{- end }}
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
            {{- with $.Values.node.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes: {{- include "bitshard.credentials" $ | nindent 8 }}
        {{- with $.Values.node.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.node.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ $.Values.node.storage.size }}
{{- /* A single replica gets no disruption budget, because the budget would block every drain of its host. */}}
{{- if gt (int $.Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-shard-{{ $shard }}
  labels: {{- include "bitshard.labels" (list $) | nindent 4 }}
spec:
  minAvailable: {{ div $.Values.replicas 2 | add1 }}
  selector: {{- include "bitshard.selector" $pods | nindent 4 }}
{{- end }}
{{- end }}
