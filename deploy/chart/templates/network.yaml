{{- if .Values.networkPolicy.enabled }}
{{- $name := include "bitshard.name" . -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  podSelector: {{- include "bitshard.selector" (list . "node") | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels: {{- include "bitshard.identity" (list .) | nindent 14 }}
    - ports: [{port: 9090}]
      from: {{- toYaml .Values.networkPolicy.metricsFrom | nindent 8 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-router
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  podSelector: {{- include "bitshard.selector" (list . "router") | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50051}, {port: 6379}]
      from: {{- toYaml .Values.networkPolicy.clientsFrom | nindent 8 }}
    {{- if (.Values.console).enabled }}
    - ports: [{port: 8080}]
      from: {{- concat .Values.networkPolicy.clientsFrom (.Values.networkPolicy.consoleFrom | default list) | toYaml | nindent 8 }}
    {{- end }}
    - ports: [{port: 9090}]
      from: {{- toYaml .Values.networkPolicy.metricsFrom | nindent 8 }}
{{- end }}
