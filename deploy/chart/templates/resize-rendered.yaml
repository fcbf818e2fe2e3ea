{{- /* How the layout changes when another tool applies the manifests, in any order and without hooks. One pod applies
the layout, and is ready only once the cluster has it. The API server removes no node that this pod has not let go. */}}
{{- if not (include "bitshard.helmApplies" .) }}
{{- $name := include "bitshard.name" . }}
{{- $pods := list . "layout" }}
{{- $flags := ternary (list "--accept-data-loss") list .Values.apply.acceptDataLoss -}}
# Not a Job: a Job cannot be changed, and one named after its layout would not run again when that layout returns.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-layout
  labels: {{- include "bitshard.labels" $pods | nindent 4 }}
spec:
  replicas: 1
  # Two layouts must never be applied at once.
  strategy: {type: Recreate}
  # No deadline: moving the data takes as long as it takes.
  progressDeadlineSeconds: 2147483647
  revisionHistoryLimit: 0
  selector: {{- include "bitshard.selector" $pods | nindent 4 }}
  template:
    metadata:
      labels: {{- include "bitshard.podLabels" $pods | nindent 8 }}
    spec:
      {{- include "bitshard.helperPod" (list . dict) | nindent 6 }}
      # The removal guard reads the layout from this name, in the Service's endpoints.
      hostname: {{ printf "%dx%d" (int .Values.shards) (int .Values.replicas) | quote }}
      subdomain: {{ $name }}-layout
      terminationGracePeriodSeconds: 1
      initContainers: {{- include "bitshard.applyContainer" (list . $flags) | nindent 8 }}
      containers:
        # Only keeps the pod running. The image has no `sleep`, and a blank node that nothing can reach does as little.
        - name: idle
          {{- include "bitshard.container" . | nindent 10 }}
          args: [node, "--listen=127.0.0.1:7000", --data=/data/node, --threads=1, --log-level=error]
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: scratch, mountPath: /data}
      volumes: {{- include "bitshard.credentials" . | nindent 8 }}
        - {name: scratch, emptyDir: {}}
---
# Carries no traffic. While this Service exists, the removal guard is in force in its namespace.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-layout
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "bitshard.identity" $pods | nindent 4 }}
{{- end }}
