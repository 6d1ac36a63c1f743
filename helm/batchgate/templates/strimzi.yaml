{{- define "batchgate.strimziPlace" -}}
namespace: {{ .Values.strimzi.namespace | default .Release.Namespace | quote }}
labels:
  {{- include "batchgate.labels" . | nindent 2 }}
  strimzi.io/cluster: {{ required "strimzi.cluster is required: the name of the Kafka resource" .Values.strimzi.cluster | quote }}
{{- end -}}

{{- if .Values.strimzi.topics.enabled }}
{{- $topology := include "batchgate.topology" . | fromToml }}
{{- $names := include "batchgate.names" . | fromJson }}
{{- $configs := .Files.Get "files/topics.yaml" | fromYaml }}
{{- if and $names.sourceExists (not (dig "source" "partitions" "" $topology)) }}
{{- fail "with [source] topic, Strimzi's topics need [source] partitions: set it to that topic's partition count" }}
{{- end }}
{{- range $role, $topic := $names.topics }}
{{- if not (and (eq $role "items") $names.sourceExists) }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  {{- /* Named for the topic, not the release: two resources must never manage one topic. */}}
  {{- $plain := regexMatch "^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$" $topic }}
  name: {{ $plain | ternary $topic (printf "batchgate-%s-%s" $role (sha256sum $topic | trunc 12)) | quote }}
  {{- include "batchgate.strimziPlace" $ | nindent 2 }}
  annotations:
    # Deleting the resource would delete the topic.
    helm.sh/resource-policy: keep
spec:
  topicName: {{ quote $topic }}
  partitions: {{ eq $role "budget" | ternary 1 (include "batchgate.partitions" $) }}
  {{- with dig "topics" "replication" "" $topology }}
  replicas: {{ include "batchgate.literal" (list $ "[topics] replication" .) }}
  {{- end }}
  config:
    {{- merge dict (get $.Values.strimzi.topics.config $role | default dict) (get $configs $role) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.strimzi.user.enabled }}
{{- if and .Values.topics.enabled (not (or .Values.strimzi.topics.enabled .Values.topics.secretEnv .Values.topics.secretFiles)) }}
{{- fail "the topics job runs before Strimzi's user exists, and that user may not create topics: set strimzi.topics.enabled, give the job its own topics.secretEnv, or set topics.enabled=false" }}
{{- end }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: {{ include "batchgate.fullname" . | quote }}
  {{- include "batchgate.strimziPlace" . | nindent 2 }}
spec:
  authentication:
    type: {{ .Values.strimzi.user.authentication }}
  authorization:
    type: simple
    acls:
      {{- include "batchgate.acls" . | nindent 6 }}
{{- end }}
