{{- if .Values.test.enabled }}
{{- $component := list $ "test" }}
{{- $pod := include "batchgate.podMetadata" $component | fromYaml }}
{{ include "batchgate.configMap" $component }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "batchgate.name" $component }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $pod.labels }}
  annotations: {{ merge (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") $pod.annotations | toJson }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "batchgate.serviceAccountName" $ | quote }}
  {{- include "batchgate.podSpec" $component | nindent 2 }}
  containers:
    - args:
        - ping
        - /etc/batchgate/topology.toml
        - --timeout={{ .Values.test.timeoutSeconds }}s
        {{- if and (eq .Values.heavy.autoscaling.mode "off") (not .Values.heavy.replicas) }}
        - --lane=light
        {{- end }}
        {{- if not .Values.test.sendItem }}
        - --no-item
        {{- end }}
      {{- include "batchgate.container" $component | nindent 6 }}
{{- end }}
