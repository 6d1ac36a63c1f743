{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if not .egress }}
{{- fail "networkPolicy.egress is empty, so no worker could reach the brokers or the destination" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "batchgate.releaseMetadata" (list $ dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "batchgate.releaseSelector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    {{- toYaml .egress | nindent 4 }}
{{- $peers := dict "light" .metricsFrom "heavy" .metricsFrom "ledger" (and $.Values.ledger.enabled .ledgerFrom) }}
{{- range $name, $from := $peers }}
{{- /* A rule with no peers would let everyone in. */}}
{{- if $from }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "batchgate.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "batchgate.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $from }}
      ports:
        - {port: http, protocol: TCP}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
