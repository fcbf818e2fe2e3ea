{{- $ingress := (.Values.console).ingress | default dict }}
{{- with $ingress.host }}
{{- if not $.Values.console.enabled }}{{ fail "console.ingress.host needs console.enabled" }}{{ end }}
{{- $name := include "bitshard.name" $ -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}-console
  labels: {{- include "bitshard.labels" (list $) | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- if $ingress.tlsSecretName }}
  tls:
    - hosts: [{{ . | quote }}]
      secretName: {{ $ingress.tlsSecretName | quote }}
  {{- end }}
  rules:
    - host: {{ . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ $name }}
                port: {name: console}
{{- end }}
