{{/* 45 characters leave room for a component's name and for the hash in a StatefulSet's revision label. */}}
{{- define "batchgate.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $full := .Values.fullnameOverride | default (contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name)) | replace "." "-" -}}
{{- if gt (len $full) 45 -}}
{{- printf "%s-%s" (trunc 36 $full | trimSuffix "-") (sha256sum $full | trunc 8) -}}
{{- else -}}
{{- $full -}}
{{- end -}}
{{- end -}}

{{- define "batchgate.releaseSelector" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "batchgate.labels" -}}
{{ include "batchgate.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* This helper and those like it take (list ROOT COMPONENT). */}}
{{- define "batchgate.selector" -}}
{{ include "batchgate.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "batchgate.name" -}}
{{ include "batchgate.fullname" (first .) }}-{{ last . }}
{{- end -}}

{{- define "batchgate.metadata" -}}
name: {{ include "batchgate.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "batchgate.labels" (first .) | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* The metadata of an object of which a release has one. Takes (list ROOT MORE-LABELS). */}}
{{- define "batchgate.releaseMetadata" -}}
{{- $ := first . -}}
name: {{ include "batchgate.fullname" $ | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- merge (include "batchgate.labels" $ | fromYaml) (last .) | toYaml | nindent 2 }}
{{- end -}}

{{- define "batchgate.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "batchgate.fullname" .) "default") }}
{{- end -}}

{{- define "batchgate.image" -}}
{{- $image := .Values.image -}}
{{- required "image.repository is required: build the Dockerfile and push it to your registry" $image.repository -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}

{{/* The `job` label of this release's metrics. */}}
{{- define "batchgate.job" -}}
{{ .Release.Namespace }}/{{ include "batchgate.fullname" . }}
{{- end -}}

{{/* A pod's stable identity. Its successor takes it over, which aborts a transaction that was left open. */}}
{{- define "batchgate.instance" -}}
{{ with .Values.instancePrefix }}{{ . }}.{{ end }}{{ .Release.Namespace }}.$(POD_NAME)
{{- end -}}
