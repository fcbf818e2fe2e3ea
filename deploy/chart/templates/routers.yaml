{{- $name := include "bitshard.name" . }}
{{- $console := (.Values.console).enabled }}
{{- $pods := list . "router" -}}
# Routers read this only as they start, and then follow the cluster map, so a resize restarts none.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
data:
  BITSHARD_NODES: {{ include "bitshard.layout" . | replace "\n" "," }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-router
  labels: {{- include "bitshard.labels" $pods | nindent 4 }}
spec:
  replicas: {{ .Values.router.count }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector: {{- include "bitshard.selector" $pods | nindent 4 }}
  template:
    metadata:
      labels: {{- include "bitshard.podLabels" $pods | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      {{- include "bitshard.pod" (list . .Values.router) | nindent 6 }}
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {{- include "bitshard.selector" $pods | nindent 12 }}
        {{- end }}
      containers:
        - name: router
          {{- include "bitshard.container" . | nindent 10 }}
          args: [router, "--grpc=0.0.0.0:50051", "--resp=0.0.0.0:6379", "--http=0.0.0.0:9090"]
          envFrom:
            - configMapRef: {name: {{ $name }}-nodes}
          {{- $env := dict }}
          {{- range list "read" "write" "admin" }}
          {{- $_ := set $env (printf "BITSHARD_%s_TOKEN_FILE" (upper .)) (printf "/etc/bitshard/%s-token" .) }}
          {{- end }}
          {{- if .Values.tls.secretName }}
          {{- $_ := set $env "BITSHARD_TLS_CERT" "/etc/bitshard/tls.crt" }}
          {{- $_ := set $env "BITSHARD_TLS_KEY" "/etc/bitshard/tls.key" }}
          {{- if .Values.tls.optional }}{{ $_ := set $env "BITSHARD_TLS_OPTIONAL" "true" }}{{ end }}
          {{- end }}
          {{- if .Values.router.enableScripts }}{{ $_ := set $env "BITSHARD_ENABLE_SCRIPTS" "true" }}{{ end }}
          {{- if $console }}{{ $_ := set $env "BITSHARD_CONSOLE" "0.0.0.0:8080" }}{{ end }}
          {{- with .Values.router.announce }}{{ $_ := set $env "BITSHARD_ANNOUNCE" . }}{{ end }}
          env: {{- include "bitshard.env" (list . $env .Values.router.env) | trim | nindent 12 }}
          resources: {{- toYaml .Values.router.resources | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: resp, containerPort: 6379}
            - {name: http, containerPort: 9090}
            {{- if $console }}
            - {name: console, containerPort: 8080}
            {{- end }}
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
            {{- with .Values.router.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes: {{- include "bitshard.credentials" . | nindent 8 }}
              - secret:
                  name: {{ include "bitshard.secret" . }}
                  items:
                    - {key: read-token, path: read-token}
                    - {key: write-token, path: write-token}
                    - {key: admin-token, path: admin-token}
              {{- with .Values.tls.secretName }}
              - secret:
                  name: {{ . }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
              {{- end }}
        {{- with .Values.router.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-router
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  maxUnavailable: 1
  selector: {{- include "bitshard.selector" $pods | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "bitshard.identity" $pods | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: resp, port: 6379}
    {{- if $console }}
    - {name: console, port: 8080}
    {{- end }}
---
# A gRPC client keeps one connection to an address, so a ClusterIP would pin it to one router. This name resolves to
# every ready router, for clients that balance by round_robin.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-grpc
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "bitshard.identity" $pods | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
