{{- $name := include "bitshard.name" . }}
{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := include "bitshard.labels" (list .) | fromYaml }}
{{- if ($monitoring.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge dict ($monitoring.podMonitor.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  selector: {{- include "bitshard.selector" (list .) | nindent 4 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [node, router]}
  # The alerts and the dashboard tell releases apart by the first of these.
  podTargetLabels: [app.kubernetes.io/instance, bitshard/shard]
  podMetricsEndpoints:
    - port: http
      relabelings:
        # A pod keeps its name when it restarts, but not its address.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
{{- end }}

{{- with $monitoring.prometheusRule }}
{{- if .enabled }}
{{- /* The shipped rules, narrowed to this release so that two releases do not raise each other's alerts. */}}
{{- $scope := printf `${0}{namespace="%s", app_kubernetes_io_instance="%s"}` $.Release.Namespace $.Release.Name }}
{{- $hours := .backupOverdueHours | default 26 | int }}
{{- $rules := list }}
{{- range (first ($.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
  {{- $_ := set . "expr" (regexReplaceAll `\b(bitshard_\w+|up)\b` .expr $scope) }}
  {{- if eq .alert "BitshardBackupOverdue" }}{{ $_ := set . "expr" (replace "> 26 *" (printf "> %d *" $hours) .expr) }}{{ end }}
  {{- if eq .alert "BitshardNeverBackedUp" }}{{ $_ := set . "for" (printf "%dh" $hours) }}{{ end }}
  {{- if or ($.Values.backup).schedule (ne .alert "BitshardNeverBackedUp") }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge dict (.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: bitshard
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}

{{- if ($monitoring.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge dict ($monitoring.dashboard.labels | default (dict "grafana_dashboard" "1")) $labels | toYaml | nindent 4 }}
data:
  bitshard.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
