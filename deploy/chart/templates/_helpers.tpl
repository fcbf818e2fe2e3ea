{{/* The name is truncated to leave room for "-shard-255" and the hash that a StatefulSet adds in its pods' labels. */}}
{{- define "bitshard.name" -}}
{{- ternary .Release.Name (printf "%s-bitshard" .Release.Name) (contains "bitshard" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "bitshard.secret" -}}
{{- .Values.auth.existingSecret | default (include "bitshard.name" .) -}}
{{- end }}

{{- define "bitshard.labels" -}}
app.kubernetes.io/name: bitshard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A pod's labels. Takes (list $ COMPONENT [SHARD]). */}}
{{- define "bitshard.podLabels" -}}
{{ include "bitshard.labels" (first .) }}
app.kubernetes.io/component: {{ index . 1 }}
{{- if eq (len .) 3 }}
bitshard/shard: {{ last . | quote }}
{{- end }}
{{- end }}

{{/* One line for each shard, with its nodes' addresses. An address depends on neither `shards` nor `replicas`. */}}
{{- define "bitshard.layout" -}}
{{- $name := include "bitshard.name" . }}
{{- range $shard := until (int .Values.shards) }}
{{- if $shard }}{{ "\n" }}{{ end }}
{{- range $replica := until (int $.Values.replicas) }}
{{- if $replica }},{{ end }}{{ $name }}-shard-{{ $shard }}-{{ $replica }}.{{ $name }}-nodes:7000
{{- end }}
{{- end }}
{{- end }}

{{/* The fields common to all pod specs. Takes (list $ SETTINGS), where SETTINGS is .Values.node or .Values.router. */}}
{{- define "bitshard.pod" -}}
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
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (last .).nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "bitshard.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A container's environment. Takes (list $ OWN EXTRA): maps of the chart's and of the user's variables. Settings are
environment variables rather than flags, so that `kubectl exec … bitshard` gets them too. */}}
{{- define "bitshard.env" -}}
{{- $values := (first .).Values }}
{{- $env := dict "BITSHARD_LOG_FORMAT" $values.log.format "BITSHARD_LOG_LEVEL" $values.log.level }}
{{- $_ := set $env "BITSHARD_CLUSTER_SECRET_FILE" "/etc/bitshard/cluster-secret" }}
{{- if $values.clusterTls.secretName }}
{{- $_ := set $env "BITSHARD_CLUSTER_TLS_CERT" "/etc/bitshard/cluster-tls.crt" }}
{{- $_ := set $env "BITSHARD_CLUSTER_TLS_KEY" "/etc/bitshard/cluster-tls.key" }}
{{- $_ := set $env "BITSHARD_CLUSTER_TLS_CA" "/etc/bitshard/cluster-ca.crt" }}
{{- $_ := set $env "BITSHARD_CLUSTER_TLS_SERVER_NAME" $values.clusterTls.serverName }}
{{- end }}
{{- range $name, $value := mergeOverwrite $env (index . 1) (last .) }}
- name: {{ $name }}
  value: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}
{{- end }}
{{- end }}

{{/* The volume for /etc/bitshard. The list of sources comes last, so that routers.yaml can append to it. */}}
{{- define "bitshard.credentials" -}}
- name: credentials
  projected:
    defaultMode: 288 # r--r-----
    sources:
      - secret:
          name: {{ include "bitshard.secret" . }}
          items:
            - {key: cluster-secret, path: cluster-secret}
      {{- with .Values.clusterTls.secretName }}
      - secret:
          name: {{ . }}
          items:
            - {key: tls.crt, path: cluster-tls.crt}
            - {key: tls.key, path: cluster-tls.key}
            - {key: ca.crt, path: cluster-ca.crt}
      {{- end }}
{{- end }}

{{/* The spec of a Job that runs `cluster apply`. Takes (list $ FLAGS). */}}
{{- define "bitshard.apply" -}}
{{- $ := first . -}}
# A retry could undo a later release's layout. The cluster finishes a recorded change by itself.
backoffLimit: 0
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions:
        - {type: DisruptionTarget, status: "True"}
template:
  metadata:
    labels: {{- include "bitshard.podLabels" (list $ "apply") | nindent 6 }}
  spec:
    {{- include "bitshard.pod" (list $ $.Values.router) | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: apply
        {{- include "bitshard.container" $ | nindent 8 }}
        args:
          - cluster
          - apply
          - --timeout={{ $.Values.apply.timeout }}
          {{- range last . }}
          - {{ . }}
          {{- end }}
          {{- range include "bitshard.layout" $ | splitList "\n" }}
          - --shard={{ . }}
          {{- end }}
        env: {{- include "bitshard.env" (list $ dict dict) | trim | nindent 10 }}
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {memory: 256Mi}
        volumeMounts:
          - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
    volumes: {{- include "bitshard.credentials" $ | nindent 6 }}
{{- end }}

{{/* A PodDisruptionBudget's or workload's selector. Takes the same arguments as bitshard.podLabels. */}}
{{- define "bitshard.selector" -}}
matchLabels: {{- include "bitshard.podLabels" . | nindent 2 }}
{{- end }}
