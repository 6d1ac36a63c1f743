{{- if and .Values.topics.enabled (not .Values.strimzi.topics.enabled) }}
{{- $component := list $ "topics" }}
{{- /* A hook runs before the release's own objects exist or change, so it brings its own ConfigMap. */}}
{{ include "batchgate.configMap" $component }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: {{ .Values.topics.activeDeadlineSeconds }}
  podFailurePolicy:
    rules:
      # Status 2 is a wrong topology, which no retry mends.
      - action: FailJob
        onExitCodes: {containerName: batchgate, operator: In, values: [2]}
  template:
    metadata:
      {{- include "batchgate.podMetadata" $component | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- with .Values.topics.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- include "batchgate.podSpec" $component | nindent 6 }}
      containers:
        - args: [topics, /etc/batchgate/topology.toml]
          {{- include "batchgate.container" $component | nindent 10 }}
{{- end }}
