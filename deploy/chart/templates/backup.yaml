{{- /* Two CronJobs, which differ in their command. The one that restores is never scheduled: it is the template for
`kubectl create job --from`. Each pod has a router of its own on loopback, so it needs no way through the clients' TLS
and NetworkPolicy, and its traffic passes no router that clients use. */}}
{{- $name := include "bitshard.name" . }}
{{- $backup := .Values.backup | default dict }}
{{- if and $backup.url $backup.claimName }}
{{- fail "set either backup.url or backup.claimName, not both" }}
{{- else if and $backup.schedule (not $backup.url) (not $backup.claimName) }}
{{- fail "backup.schedule needs backup.url or backup.claimName" }}
{{- else if or $backup.url $backup.claimName }}
{{- $place := $backup.url | default "/backups/" }}
{{- $arguments := dict "backup" (list $place (printf "--keep=%d" ($backup.keep | default 7 | int))) }}
{{- $source := print $place ($backup.restoreFrom | default "") }}
{{- $_ := set $arguments "restore" (prepend ($backup.restoreFlags | default list) $source) }}
{{- $token := "/etc/bitshard/admin-token" }}
{{- range $verb := list "backup" "restore" }}
{{- $schedule := ternary $backup.schedule "" (eq $verb "backup") }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-{{ $verb }}
  labels: {{- include "bitshard.labels" (list $ $verb) | nindent 4 }}
spec:
  # The 31st of February never comes.
  schedule: {{ $schedule | default "0 0 31 2 *" | quote }}
  suspend: {{ not $schedule }}
  timeZone: {{ $backup.timeZone | default "Etc/UTC" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels: {{- include "bitshard.labels" (list $ $verb) | nindent 8 }}
    spec:
      {{- if eq $verb "backup" }}
      backoffLimit: 3
      activeDeadlineSeconds: {{ $backup.deadlineSeconds | default 21600 | int }}
      {{- else }}
      # Whether to go on after a failure, and with which flag, is for the operator to say.
      backoffLimit: 0
      {{- end }}
      template:
        metadata:
          labels: {{- include "bitshard.podLabels" (list $ $verb) | nindent 12 }}
        spec:
          {{- $account := $backup.serviceAccountName | default (include "bitshard.serviceAccount" $) }}
          {{- include "bitshard.helperPod" (list $ (dict "serviceAccountName" $account)) | nindent 10 }}
          restartPolicy: Never
          initContainers:
            - name: router
              {{- include "bitshard.container" $ | nindent 14 }}
              restartPolicy: Always
              args: [router, "--http=0.0.0.0:9090"]
              envFrom:
                - configMapRef: {name: {{ $name }}-nodes}
              env: {{- include "bitshard.env" (list $ (dict "BITSHARD_ADMIN_TOKEN_FILE" $token) dict) | trim | nindent 16 }}
              resources: {{- toYaml ($backup.resources | default $.Values.router.resources) | nindent 16 }}
              startupProbe:
                httpGet: {path: /readyz, port: 9090}
                periodSeconds: 1
                failureThreshold: 300
              volumeMounts:
                - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
          containers:
            - name: {{ $verb }}
              {{- include "bitshard.container" $ | nindent 14 }}
              args: {{ concat (list $verb) (get $arguments $verb) (list (print "--token-file=" $token)) | toJson }}
              {{- with $backup.existingSecret }}
              envFrom:
                - secretRef: {name: {{ quote . }}}
              {{- end }}
              {{- with $backup.env }}
              env: {{- include "bitshard.variables" . | trim | nindent 16 }}
              {{- end }}
              resources: {{- toYaml ($backup.resources | default $.Values.router.resources) | nindent 16 }}
              volumeMounts:
                - {name: credentials, mountPath: /etc/bitshard, readOnly: true}
                {{- if $backup.claimName }}
                - {name: backups, mountPath: /backups}
                {{- end }}
                {{- with $backup.extraVolumeMounts }}{{ toYaml . | nindent 16 }}{{ end }}
          volumes: {{- include "bitshard.credentials" $ | nindent 12 }}
                  - secret:
                      name: {{ include "bitshard.secret" $ }}
                      items:
                        - {key: admin-token, path: admin-token}
            {{- with $backup.claimName }}
            - name: backups
              persistentVolumeClaim: {claimName: {{ quote . }}}
            {{- end }}
            {{- with $backup.extraVolumes }}{{ toYaml . | nindent 12 }}{{ end }}
{{- end }}
{{- end }}
