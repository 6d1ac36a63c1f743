{{- range $lane := list "light" "heavy" }}
{{- $component := list $ $lane }}
{{- $values := get $.Values $lane }}
---
{{ include "batchgate.configMap" $component }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "batchgate.selector" $component | nindent 4 }}
  ports:
    - {name: http, port: 9100, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
spec:
  {{- if eq $values.autoscaling.mode "off" }}
  replicas: {{ $values.replicas }}
  {{- end }}
  serviceName: {{ include "batchgate.name" $component }}
  podManagementPolicy: Parallel
  minReadySeconds: {{ $values.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "batchgate.selector" $component | nindent 6 }}
  template:
    metadata:
      {{- include "batchgate.podMetadata" $component | nindent 6 }}
    spec:
      serviceAccountName: {{ include "batchgate.serviceAccountName" $ | quote }}
      terminationGracePeriodSeconds: {{ include "batchgate.graceSeconds" $component }}
      {{- include "batchgate.podSpec" $component | nindent 6 }}
      {{- include "batchgate.spread" $component | nindent 6 }}
      containers:
        - args:
            - run
            - /etc/batchgate/topology.toml
            - --lane={{ $lane }}
            - --wait-for-broker
            - --instance={{ include "batchgate.instance" $ }}
            - --http={{ $.Values.listenAddress }}:9100
          ports:
            - {name: http, containerPort: 9100}
          {{- include "batchgate.container" $component | nindent 10 }}
          {{- include "batchgate.probes" $ | nindent 10 }}
{{ include "batchgate.disruptionBudget" $component }}
{{- end }}
