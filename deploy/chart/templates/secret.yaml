{{- if not .Values.auth.existingSecret }}
{{- $name := include "bitshard.secret" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "bitshard.labels" . | nindent 4 }}
  annotations:
    # The volumes survive an uninstall, so the tokens that clients use to reach that data are kept too.
    helm.sh/resource-policy: keep
data:
  {{- range list "cluster-secret" "read-token" "write-token" "admin-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}
