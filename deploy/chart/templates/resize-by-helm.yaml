{{- /* How the layout changes when Helm applies the manifests: a Job for each revision, and a hook that drains first.
resize-rendered.yaml cannot serve here. Helm never repeats a removal that was refused, and a pod that keeps applying the
last revision's layout would undo the hook's work. */}}

{{- /* The spec of a Job that runs `cluster apply`. Takes (list $ FLAGS OVERRIDES). */}}
{{- define "bitshard.applyJob" -}}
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
    {{- include "bitshard.helperPod" (list $ (last .)) | nindent 4 }}
    restartPolicy: Never
    containers: {{- include "bitshard.applyContainer" (initial .) | nindent 6 }}
    volumes: {{- include "bitshard.credentials" $ | nindent 6 }}
{{- end }}

{{- if include "bitshard.helmApplies" . }}
{{- $name := include "bitshard.name" . }}
{{- $flags := ternary (list "--accept-data-loss") list .Values.apply.acceptDataLoss -}}
# Not a hook: `helm --wait` runs those once routers are ready, and routers are ready only once this has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-apply-{{ .Release.Revision }}
  labels: {{- include "bitshard.labels" (list . "apply") | nindent 4 }}
spec: {{- include "bitshard.applyJob" (list . $flags dict) | nindent 2 }}
---
{{- /* An upgrade that clearly removes no pod skips the hook, so that an upgrade can repair a cluster that is down. */}}
{{- $first := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-shard-0" $name) }}
{{- $surplus := lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-shard-%d" $name (int .Values.shards)) }}
{{- $keepsAll := and $first (not $surplus) (le (int $first.spec.replicas) (int .Values.replicas)) }}
{{- /* A hook runs before this revision's own account is made. */}}
{{- $account := ternary (dict "serviceAccountName" "default") dict (eq true (.Values.serviceAccount).create) }}
# Moves the data off the pods that this release drops, before Helm removes them. If the Job fails, the pods stay.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-shrink
  labels: {{- include "bitshard.labels" (list . "apply") | nindent 4 }}
  annotations:
    helm.sh/hook: {{ if not $keepsAll }}pre-upgrade,{{ end }}pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec: {{- include "bitshard.applyJob" (list . (list "--shrink-only") $account) | nindent 2 }}
{{- end }}
