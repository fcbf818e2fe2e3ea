{{- /* Makes no object. It refuses a change of cluster TLS that would cut restarted pods off from the others: a pod that
requires TLS cannot serve one that dials plain text. */}}
{{- $wanted := ternary (.Values.clusterTls.mode | default "require") "off" (ne .Values.clusterTls.secretName "") }}
{{- $release := include "bitshard.identity" (list .) | fromYaml }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
  {{- $labels := .metadata.labels | default dict }}
  {{- $isOurs := deepEqual (pick $labels "app.kubernetes.io/name" "app.kubernetes.io/instance") $release }}
  {{- $isServer := has (get $labels "app.kubernetes.io/component") (list "node" "router") }}
  {{- /* A pod that serves nothing has nothing to lose, and must not stand in the way of a repair. */}}
  {{- $isReady := false }}
  {{- range .status.conditions }}{{ if eq .type "Ready" }}{{ $isReady = eq .status "True" }}{{ end }}{{ end }}
  {{- if and $isOurs $isServer $isReady (not .metadata.deletionTimestamp) }}
    {{- $env := dict }}
    {{- range .spec.containers }}{{ range .env }}{{ $_ := set $env .name .value }}{{ end }}{{ end }}
    {{- $mode := $env.BITSHARD_CLUSTER_TLS_MODE | default "require" }}
    {{- if not $env.BITSHARD_CLUSTER_TLS_CERT }}{{ $mode = "off" }}{{ end }}
    {{- $both := list $mode $wanted }}
    {{- if and (has "require" $both) (or (has "off" $both) (has "accept" $both)) }}
      {{- $cause := printf "%s has cluster TLS %q, and could not talk to pods with %q" .metadata.name $mode $wanted }}
      {{- fail (print $cause ". First upgrade with clusterTls.mode=prefer, and let every pod restart") }}
    {{- end }}
  {{- end }}
{{- end }}
