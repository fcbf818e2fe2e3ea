{{- /* The generated credentials. A key holds one a line, and all are accepted. The step `add` gives a key a second line,
which KEY.new holds too, and `finish` leaves only that line.

A step that is repeated changes nothing, and neither does an upgrade that names no step. */}}
{{- $steps := .Values.auth.rotate | default dict }}
{{- if and .Values.auth.existingSecret $steps }}
{{- fail "auth.rotate changes only the generated Secret. Edit auth.existingSecret's yourself: see docs/kubernetes.md" }}
{{- else if not .Values.auth.existingSecret }}
{{- $name := include "bitshard.secret" . }}
{{- $live := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $kept := $live.data | default dict }}
{{- $data := dict }}
{{- range $key := list "cluster-secret" "read-token" "write-token" "admin-token" }}
  {{- $step := ternary (get $steps $key) "" (hasKey $kept $key) }}
  {{- $lines := get $kept $key | b64dec | default (randAlphaNum 40) | splitList "\n" }}
  {{- $new := get $kept (print $key ".new") | b64dec }}
  {{- if eq $step "add" }}
    {{- $new = $new | default (randAlphaNum 40) }}
    {{- $lines = append (without $lines $new "") $new }}
  {{- else if and (eq $step "finish") $new }}
    {{- $lines = list $new }}
    {{- $new = "" }}
  {{- end }}
  {{- $_ := set $data $key (join "\n" $lines | b64enc) }}
  {{- if $new }}{{ $_ := set $data (print $key ".new") (b64enc $new) }}{{ end }}
{{- end }}

{{- $changedAt := dig "metadata" "annotations" "bitshard/cluster-secret-changed-at" "0" $live }}
{{- if and $live (ne (get $data "cluster-secret") (get $kept "cluster-secret")) }}
  {{- $left := sub (add $changedAt (dig "settleSeconds" 120 .Values.auth)) (unixEpoch now) }}
  {{- if gt $left 0 }}
    {{- fail (printf "the cluster secret's last step may not have reached every pod: try again in %d s" $left) }}
  {{- end }}
  {{- $changedAt = unixEpoch now }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
  annotations:
    # The volumes survive an uninstall, so the tokens that clients use to reach that data are kept too.
    helm.sh/resource-policy: keep
    bitshard/cluster-secret-changed-at: {{ quote $changedAt }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
