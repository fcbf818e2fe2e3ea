{{- /* The second half of resize-rendered.yaml. It depends on no value, so an administrator can apply it once. */}}
{{- if and (not (include "bitshard.helmApplies" .)) (ne false (.Values.removalGuard).create) }}
{{- $name := include "bitshard.name" . }}
{{- $guard := printf "%s-removal-guard.%s" $name .Release.Namespace -}}
# Refuses to delete a shard's StatefulSet, or to lower its replicas, until the cluster has a layout without those pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $guard }}
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  failurePolicy: Fail
  # Not the Deployment: once the last policy that reads Deployments is deleted, the API server never updates its cache
  # of them again (kubernetes/kubernetes#130887). It watches EndpointSlices for its own needs, so they stay current.
  paramKind: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice}
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [statefulsets, statefulsets/scale]
        operations: [UPDATE, DELETE]
  matchConditions:
    - name: is-a-shard
      expression: oldObject.metadata.name.matches(r'^{{ regexQuoteMeta $name }}-shard-[0-9]+$')
    # Some tools apply nothing if a dry run of any object fails, and so would never start the move.
    - name: is-no-dry-run
      expression: "!request.dryRun"
    - name: does-not-orphan-the-pods
      expression: request.operation != 'DELETE' || request.options.?propagationPolicy.orValue('') != 'Orphan'
  variables:
    - name: shard
      expression: int(oldObject.metadata.name.substring(size('{{ $name }}-shard-')))
    - name: podsBefore
      expression: oldObject.spec.?replicas.orValue(0)
    - name: podsAfter
      expression: "request.operation == 'DELETE' ? 0 : object.spec.?replicas.orValue(0)"
    # [shards, replicas] of the layout that the cluster has reached. The list is empty while a layout is being applied.
    - name: reached
      expression: >-
        (has(params.endpoints) && params.endpoints != null ? params.endpoints : [])
        .filter(pod, pod.conditions.ready).map(pod, pod.hostname.split('x').map(count, int(count)))
  validations:
    - expression: >-
        variables.podsAfter >= variables.podsBefore ||
        variables.reached.exists(layout, variables.shard >= layout[0] || variables.podsAfter >= layout[1])
      reason: Forbidden
      message: >-
        these pods may still hold data. To resize, wait for `kubectl rollout status deployment/{{ $name }}-layout`,
        and apply again. To uninstall, first run `kubectl delete --cascade=foreground service/{{ $name }}-layout`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $guard }}
  labels: {{- include "bitshard.labels" (list .) | nindent 4 }}
spec:
  policyName: {{ $guard }}
  validationActions: [Deny]
  # Is looked up in the StatefulSet's namespace. A Service always has a slice, even when it has no pod.
  paramRef:
    selector:
      matchLabels: {kubernetes.io/service-name: {{ $name }}-layout}
    parameterNotFoundAction: Allow
{{- end }}
