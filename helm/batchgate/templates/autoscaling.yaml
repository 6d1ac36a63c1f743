{{- define "batchgate.scalingBehavior" -}}
{{- /* Each step is a rebalance, and a new worker's recovery itself uses CPU. */ -}}
scaleUp:
  stabilizationWindowSeconds: 180
  policies:
    - {type: Pods, value: 1, periodSeconds: 180}
scaleDown:
  stabilizationWindowSeconds: 900
  policies:
    - {type: Pods, value: 1, periodSeconds: 600}
{{- end -}}

{{- range $lane := list "light" "heavy" }}
{{- $component := list $ $lane }}
{{- $scaling := (get $.Values $lane).autoscaling }}
{{- if ne $scaling.mode "off" }}
{{- $most := min $scaling.maxReplicas (include "batchgate.partitions" $) }}
{{- if gt (int64 $scaling.minReplicas) $most }}
{{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas or the topology's [source] partitions" $lane) }}
{{- end }}
---
{{- if eq $scaling.mode "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "batchgate.name" $component }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $most }}
  metrics:
    - type: ContainerResource
      containerResource:
        name: cpu
        container: batchgate
        target: {type: AverageValue, averageValue: {{ mul $scaling.targetCpu 10 }}m}
  behavior:
    {{- include "batchgate.scalingBehavior" $ | nindent 4 }}
{{- else }}
{{- $target := divf $scaling.targetCpu 100 }}
{{- $series := printf "job=%q, component=%q" (include "batchgate.job" $) $lane }}
{{- $cpu := printf "rate(process_cpu_seconds_total{%s}[2m])" $series }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "batchgate.metadata" $component | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "batchgate.name" $component }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $most }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- include "batchgate.scalingBehavior" $ | nindent 8 }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "keda.prometheusAddress is required for autoscaling.mode keda" $.Values.keda.prometheusAddress | quote }}
        threshold: {{ quote $target }}
        # No data must not read as no load.
        ignoreNullValues: "false"
        # While the destination holds any worker back, no worker counts as more than full, so none is added.
        query: >-
          (sum({{ $cpu }})
          unless on () max_over_time(batchgate_paused{ {{- $series }}, reason=~"latency|breaker"}[5m]) > 0
          unless on () max_over_time(batchgate_breaker_open{ {{- $series -}} }[5m]) > 0)
          or sum(clamp_max({{ $cpu }}, {{ $target }}))
        {{- with $.Values.keda.authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
