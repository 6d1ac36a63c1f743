{{- if .Values.ledger.enabled }}
{{- $component := list $ "ledger" }}
{{- $_ := required "ledger.token.name is required: the Secret that holds the ledger's token" .Values.ledger.token.name }}
{{ include "batchgate.configMap" $component }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
  {{- with .Values.ledger.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.ledger.service.type }}
  selector:
    {{- include "batchgate.selector" $component | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.ledger.service.port }}, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.ledger.replicas }}
  serviceName: {{ include "batchgate.name" $component }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "batchgate.selector" $component | nindent 6 }}
  template:
    metadata:
      {{- include "batchgate.podMetadata" $component | nindent 6 }}
    spec:
      serviceAccountName: {{ include "batchgate.serviceAccountName" $ | quote }}
      terminationGracePeriodSeconds: 60
      {{- include "batchgate.podSpec" $component | nindent 6 }}
      {{- include "batchgate.spread" $component | nindent 6 }}
      containers:
        - args:
            - ledger
            - /etc/batchgate/topology.toml
            - --instance={{ include "batchgate.instance" $ }}
            - --http={{ .Values.listenAddress }}:9100
          ports:
            - {name: http, containerPort: 9100}
          {{- include "batchgate.container" $component | nindent 10 }}
          {{- include "batchgate.probes" $ | nindent 10 }}
{{ include "batchgate.disruptionBudget" $component }}
{{- end }}
