{{- $name := include "bitshard.name" . }}
{{- $flags := ternary (list "--accept-data-loss") list .Values.apply.acceptDataLoss -}}
# Not a hook: `helm --wait` runs those once routers are ready, and routers are ready only once this has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-apply-{{ .Release.Revision }}
  labels: {{- include "bitshard.podLabels" (list . "apply") | nindent 4 }}
spec: {{- include "bitshard.apply" (list . $flags) | nindent 2 }}
---
{{- /* An upgrade that clearly removes no pod skips the hook, so that an upgrade can repair a cluster that is down. */}}
{{- $first := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-shard-0" $name) }}
{{- $surplus := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-shard-%d" $name (int .Values.shards)) }}
{{- $keepsAll := and $first (not $surplus) (le (int $first.spec.replicas) (int .Values.replicas)) }}
# Moves the data off the pods that this release drops, before Helm removes them. If the Job fails, the pods stay.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-shrink
  labels: {{- include "bitshard.podLabels" (list . "apply") | nindent 4 }}
  annotations:
    helm.sh/hook: {{ if not $keepsAll }}pre-upgrade,{{ end }}pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec: {{- include "bitshard.apply" (list . (list "--shrink-only")) | nindent 2 }}
