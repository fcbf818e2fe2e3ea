{{/* The parts that pods share. */}}

{{/* The fields common to all pod specs. Takes (list $ SETTINGS), where SETTINGS is like .Values.node. */}}
{{- define "bitshard.pod" -}}
{{- $values := (first .).Values }}
{{- $security := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 }}
{{- $_ := set $security "fsGroupChangePolicy" "OnRootMismatch" }}
{{- $_ := set $security "seccompProfile" (dict "type" "RuntimeDefault") -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- include "bitshard.override" (list $security $values.podSecurityContext) | nindent 2 }}
{{- with dig "serviceAccountName" (include "bitshard.serviceAccount" (first .)) (last .) }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field, $value := pick (last .) "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ toYaml (dict $field $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The same for a pod that is neither node nor router. It runs where routers may, but their rules about other pods are
not meant for it. Takes (list $ OVERRIDES). */}}
{{- define "bitshard.helperPod" -}}
{{- $router := (first .).Values.router }}
{{- $affinity := dict "affinity" (pick ($router.affinity | default dict) "nodeAffinity") }}
{{- include "bitshard.pod" (list (first .) (merge (last .) $affinity (omit $router "affinity"))) }}
{{- end }}

{{- define "bitshard.serviceAccount" -}}
{{- with .Values.serviceAccount }}{{ .name | default (ternary (include "bitshard.name" $) "" (eq true .create)) }}{{ end }}
{{- end }}

{{- define "bitshard.container" -}}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true }}
{{- $_ := set $security "capabilities" (dict "drop" (list "ALL")) -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- include "bitshard.override" (list $security .Values.securityContext) | nindent 2 }}
{{- end }}

{{/* The chart's fields, with each that the user has set in its place. "" removes a field, as Helm's versions disagree on
whether a null reaches a template. Takes (list OWN USERS). */}}
{{- define "bitshard.override" -}}
{{- $fields := first . }}
{{- range $field, $value := last . }}
{{- $_ := set $fields $field $value }}
{{- if eq (toJson $value) `""` }}{{ $_ := unset $fields $field }}{{ end }}
{{- end }}
{{- toYaml $fields }}
{{- end }}

{{/* The nodes' affinity: the user's, and a term that keeps a shard's replicas apart. Takes (list $ "node" SHARD). */}}
{{- define "bitshard.nodeAffinity" -}}
{{- $node := (first .).Values.node }}
{{- $affinity := deepCopy ($node.affinity | default dict) }}
{{- $apart := $affinity.podAntiAffinity | default dict }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (include "bitshard.selector" . | fromYaml) }}
{{- $field := printf "%sDuringSchedulingIgnoredDuringExecution" (ternary "required" "preferred" $node.requireSeparateHosts) }}
{{- $entry := ternary $term (dict "weight" 100 "podAffinityTerm" $term) $node.requireSeparateHosts }}
{{- $_ := set $apart $field (append (get $apart $field | default list) $entry) }}
{{- set $affinity "podAntiAffinity" $apart | toYaml }}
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
{{- $_ := set $env "BITSHARD_CLUSTER_TLS_MODE" ($values.clusterTls.mode | default "require") }}
{{- end }}
{{- include "bitshard.variables" (mergeOverwrite $env (index . 1) (last .)) }}
{{- end }}

{{/* A map as a container's `env`. Helm reads every number in a file as a float. */}}
{{- define "bitshard.variables" -}}
{{- range $name, $value := . }}
- name: {{ $name }}
  value: {{ ternary (int64 $value) $value (kindIs "float64" $value) | quote }}
{{- end }}
{{- end }}

{{/* The volume for /etc/bitshard. It is mounted whole, because Kubernetes never updates a `subPath`.
The list of sources comes last, so that a caller can append to it. */}}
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

{{/* The container that runs `cluster apply`. Takes (list $ FLAGS). */}}
{{- define "bitshard.applyContainer" -}}
{{- $ := first . -}}
- name: apply
  {{- include "bitshard.container" $ | nindent 2 }}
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
  env: {{- include "bitshard.env" (list $ dict dict) | trim | nindent 4 }}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  volumeMounts:
    - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
{{- end }}
