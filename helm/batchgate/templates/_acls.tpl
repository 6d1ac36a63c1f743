{{/* The least that the release's pods need. Read and Write each imply Describe. */}}
{{- define "batchgate.acls" -}}
{{- $names := include "batchgate.names" . | fromJson -}}
{{- $name := $names.name -}}
{{- $pings := and .Values.test.enabled .Values.test.sendItem $names.takesItems -}}
{{- $read := list "Read" -}}
{{- $write := list "Write" -}}
{{- $both := list "Read" "Write" -}}
{{- $operations := dict
  "items" ($pings | ternary $both $read)
  "outcomes" ($pings | ternary $both $write)
  "batches" (.Values.ledger.enabled | ternary $both $write)
  "dead" $write -}}
{{- $acls := list -}}
{{- range $role, $topic := $names.topics -}}
{{- $acls = append $acls (list "topic" $topic "literal" (get $operations $role | default $both)) -}}
{{- end -}}
{{- $acls = append $acls (list "group" $name "literal" $read) -}}
{{- $acls = append $acls (list "group" (printf "%s.heavy" $name) "literal" $read) -}}
{{- if .Values.ledger.enabled -}}
{{- $acls = append $acls (list "group" (printf "%s.ledger" $name) "literal" $read) -}}
{{- end -}}
{{- /* Readers join no group, but the client looks up the coordinator of the one that they name. */ -}}
{{- $acls = append $acls (list "group" (printf "%s.reader" $name) "literal" (list "Describe")) -}}
{{- range include "batchgate.topology" . | fromToml | dig "backpressure" "lag" list -}}
{{- $group := include "batchgate.literal" (list $ "[backpressure] lag group" .group) -}}
{{- $acls = append $acls (list "group" $group "literal" (list "Describe")) -}}
{{- end -}}
{{- $acls = append $acls (list "transactionalId" (printf "%s." $name) "prefix" $write) -}}
{{- $rules := list -}}
{{- range $acls -}}
{{- $resource := dict "type" (first .) "name" (index . 1) "patternType" (index . 2) -}}
{{- $rules = append $rules (dict "resource" $resource "operations" (last .)) -}}
{{- end -}}
{{- concat $rules .Values.strimzi.user.extraAcls | toYaml -}}
{{- end -}}
