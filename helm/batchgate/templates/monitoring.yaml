{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "batchgate.releaseMetadata" (list $ $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "batchgate.releaseSelector" $ | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [light, heavy]}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ $monitoring.podMonitor.interval }}
      relabelings:
        - {targetLabel: job, replacement: {{ include "batchgate.job" $ | quote }}}
        - {targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
        # A pod's address changes at each restart, and its name does not.
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}

{{- with $monitoring.alerts }}
{{- if .enabled }}
{{- /* The file is valid as it stands, for Prometheus without the operator. These are its settings. */}}
{{- $text := $.Files.Get "files/alerts.yaml"
  | replace "job=\"batchgate\"" (printf "job=%q" (include "batchgate.job" $))
  | replace "> 168 * 3600" (printf "> %v * 3600" .retentionHours)
  | replace "> 60 * 60" (printf "> %v * 60" .starvationMinutes) }}
{{- $group := first (fromYaml $text).groups }}
{{- $rules := list }}
{{- $unknown := .disabled }}
{{- range $rule := $group.rules }}
{{- $unknown = without $unknown $rule.alert }}
{{- if not (has $rule.alert $monitoring.alerts.disabled) }}
{{- $_ := set $rule "labels" (merge dict $monitoring.alerts.alertLabels $rule.labels (dict "namespace" $.Release.Namespace)) }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $monitoring.alerts.runbookUrl (lower $rule.alert)) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- with $unknown }}{{ fail (printf "monitoring.alerts.disabled: there is no alert named %s" (join ", " .)) }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "batchgate.releaseMetadata" (list $ .labels) | nindent 2 }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
{{- end }}

{{- with $monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "batchgate.releaseMetadata" (list $ .labels) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  batchgate.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
