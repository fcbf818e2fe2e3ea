{{/* Names, labels and the layout.

`helm upgrade --reuse-values` ignores a new chart's values.yaml. So every template must allow for a value being absent
if release 0.1 did not have it, and the schema must not require such a value. */}}

{{/* The name is truncated to leave room for "-shard-255" and the hash that a StatefulSet adds in its pods' labels. */}}
{{- define "bitshard.name" -}}
{{- ternary .Release.Name (printf "%s-bitshard" .Release.Name) (contains "bitshard" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "bitshard.secret" -}}
{{- .Values.auth.existingSecret | default (include "bitshard.name" .) -}}
{{- end }}

{{/* What tells objects apart, and what selectors match. Takes (list $ [COMPONENT [SHARD]]). */}}
{{- define "bitshard.identity" -}}
app.kubernetes.io/name: bitshard
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- if ge (len .) 2 }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}
{{- if eq (len .) 3 }}
bitshard/shard: {{ last . | quote }}
{{- end }}
{{- end }}

{{/* A selector. It never has a user's labels, since a workload's cannot change. Takes what bitshard.identity does. */}}
{{- define "bitshard.selector" -}}
matchLabels: {{- include "bitshard.identity" . | nindent 2 }}
{{- end }}

{{/* An object's labels. Takes what bitshard.identity does. */}}
{{- define "bitshard.labels" -}}
{{ include "bitshard.identity" . }}
{{- with (first .).Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* A pod's labels. Takes what bitshard.identity does. */}}
{{- define "bitshard.podLabels" -}}
{{- $values := (first .).Values -}}
{{ include "bitshard.identity" . }}
{{- with merge dict ($values.podLabels | default dict) ($values.commonLabels | default dict) }}
{{ toYaml . }}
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

{{/* "true" if Helm itself applies the manifests, and so runs hooks. Empty if they are only rendered, for another tool
to apply. `lookup` finds not even an empty list unless Helm can reach the cluster. A render that can reach it
(`--dry-run=server`) looks like an install, but one that finds the nodes already there. */}}
{{- define "bitshard.helmApplies" -}}
{{- $reaches := lookup "apps/v1" "StatefulSet" .Release.Namespace "" }}
{{- $exists := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-shard-0" (include "bitshard.name" .)) }}
{{- if and $reaches (or .Release.IsUpgrade (not $exists)) }}true{{ end }}
{{- end }}
