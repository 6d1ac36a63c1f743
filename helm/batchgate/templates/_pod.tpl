{{/* Parts that every pod shares. Each takes (list ROOT COMPONENT), and the component's values have its name. */}}

{{- define "batchgate.configMap" -}}
apiVersion: v1
kind: ConfigMap
data:
  {{- include "batchgate.files" . | nindent 2 }}
metadata:
  {{- include "batchgate.metadata" . | nindent 2 }}
{{- end -}}

{{- define "batchgate.podMetadata" -}}
{{- $ := first . -}}
labels:
  {{- merge (include "batchgate.selector" . | fromYaml) $.Values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge (dict "checksum/config" (include "batchgate.files" . | sha256sum)) $.Values.podAnnotations | toYaml | nindent 2 }}
{{- end -}}

{{- define "batchgate.secretFiles" -}}
{{- $values := (first .).Values -}}
{{- concat $values.secretFiles ((get $values (last .)).secretFiles | default list) | uniq | toJson -}}
{{- end -}}

{{- define "batchgate.podSpec" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
{{- /* Jobs and tests go where the light lane goes, since that is where the broker is known to be in reach. */ -}}
{{- $placed := has (last .) (list "topics" "test") | ternary (pick $.Values.light "nodeSelector" "tolerations") $own -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  {{- toYaml $.Values.podSecurityContext | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $placed $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "batchgate.name" . }}
  - name: tmp
    emptyDir:
      sizeLimit: {{ $own.tmpSize }}
  {{- range $index, $secret := include "batchgate.secretFiles" . | fromJsonArray }}
  - name: secret-{{ $index }}
    secret:
      secretName: {{ quote $secret }}
  {{- end }}
  {{- with $.Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "batchgate.spread" -}}
{{- $component := . -}}
topologySpreadConstraints:
  {{- with (get (first .).Values (last .)).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "batchgate.selector" $component | nindent 8 }}
  {{- end }}
  {{- end }}
{{- end -}}

{{- define "batchgate.env" -}}
{{- $ := first . -}}
{{- $own := get $.Values (last .) -}}
{{- $env := dict "PYTHONPATH" (dict "value" "/etc/batchgate") -}}
{{- range $values := list $.Values $own -}}
{{- /* Kubernetes expands $(NAME) in a value and reads $$ as $, so each $ is doubled. */ -}}
{{- range $name, $value := $values.env }}{{ $_ := set $env $name (dict "value" (replace "$" "$$" $value)) }}{{ end -}}
{{- range $name, $ref := $values.secretEnv }}{{ $_ := set $env $name (dict "valueFrom" (dict "secretKeyRef" $ref)) }}{{ end -}}
{{- end -}}
{{- with $own.token }}{{ $_ := set $env "BATCHGATE_LEDGER_TOKEN" (dict "valueFrom" (dict "secretKeyRef" .)) }}{{ end -}}
{{- $_ := set $env "POD_NAME" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name"))) -}}
{{- $entries := list -}}
{{- range $name, $source := $env }}{{ $entries = append $entries (set $source "name" $name) }}{{ end -}}
{{- toYaml $entries -}}
{{- end -}}

{{- define "batchgate.container" -}}
{{- $ := first . -}}
name: batchgate
image: {{ include "batchgate.image" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
command: [batchgate]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml $.Values.securityContext | nindent 2 }}
resources:
  {{- toYaml (get $.Values (last .)).resources | nindent 2 }}
env:
  {{- include "batchgate.env" . | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/batchgate, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- range $index, $secret := include "batchgate.secretFiles" . | fromJsonArray }}
  - {name: secret-{{ $index }}, mountPath: /etc/batchgate-secrets/{{ $secret }}, readOnly: true}
  {{- end }}
  {{- with $.Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* Only /healthz can restart a pod, and it depends on neither the broker nor the destination. */}}
{{- define "batchgate.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
{{- end -}}

{{- define "batchgate.disruptionBudget" -}}
{{- $budget := (first .).Values.disruptionBudget -}}
{{- if $budget.enabled -}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "batchgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "batchgate.selector" . | nindent 6 }}
{{- end -}}
{{- end -}}
