{{/* What the chart reads from the topology. Helpers return text, so structures come back as JSON or TOML. */}}

{{- define "batchgate.topology" -}}
{{- $topology := required "topology is required: --set-file topology=FILE.toml" .Values.topology | default "" | fromToml -}}
{{- with $topology.Error }}{{ fail (printf "topology is not valid TOML: %s" .) }}{{ end -}}
{{- range $key := list "name" "kafka" "destination" -}}
{{- if not (hasKey $topology $key) }}{{ fail (printf "topology has no `%s`" $key) }}{{ end -}}
{{- end -}}
{{- toToml $topology -}}
{{- end -}}

{{/* A setting that the chart must know while it renders. Takes (list ROOT WHAT VALUE). */}}
{{- define "batchgate.literal" -}}
{{- $text := last . | toString -}}
{{- range $name, $value := (first .).Values.env -}}
{{- $text = replace (printf "${%s}" $name) $value $text -}}
{{- end -}}
{{- if contains "${" $text -}}
{{- fail (printf "the chart needs the topology's %s, but it is %q: write it out, or set that variable under `env`" (index . 1) $text) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* Takes (list WHAT TEXT UNITS), and gives a whole number, rounded up. */}}
{{- define "batchgate.scaled" -}}
{{- $text := index . 1 | toString | nospace | replace "_" "" -}}
{{- $number := regexFind "^[0-9]+(\\.[0-9]+)?" $text -}}
{{- $unit := trimPrefix $number $text | lower -}}
{{- if not (and $number (hasKey (last .) $unit)) -}}
{{- fail (printf "%s is %q, and needs a number and a unit (%s)" (first .) $text (keys (last .) | sortAlpha | join ", ")) -}}
{{- end -}}
{{- mulf $number (get (last .) $unit) | ceil | int64 -}}
{{- end -}}

{{- define "batchgate.quantityBytes" -}}
{{- include "batchgate.scaled" (append . (dict "k" 1e3 "m" 1e6 "g" 1e9 "ki" 1024 "mi" 1048576 "gi" 1073741824)) -}}
{{- end -}}

{{- define "batchgate.partitions" -}}
{{- include "batchgate.literal" (list . "[source] partitions" (include "batchgate.topology" . | fromToml | dig "source" "partitions" 8)) -}}
{{- end -}}

{{/* The topology's name, and its topics by role. `budget` and `ledger` are there only where they are used. */}}
{{- define "batchgate.names" -}}
{{- $topology := include "batchgate.topology" . | fromToml -}}
{{- $name := include "batchgate.literal" (list . "name" $topology.name) -}}
{{- $roles := list "items" "heavy" "outcomes" "batches" "dead" "state" "control" -}}
{{- range $owner := append (values ($topology.tenants | default dict)) $topology -}}
{{- if pick ($owner.budget | default dict) "requests" "items" "weight" }}{{ $roles = append $roles "budget" }}{{ end -}}
{{- end -}}
{{- $source := dig "source" "topic" "" $topology -}}
{{- $topics := dict -}}
{{- range $role := $roles -}}
{{- $topic := and (eq $role "items") $source | default (dig "topics" $role (printf "%s.%s" $name $role) $topology) -}}
{{- $_ := set $topics $role (include "batchgate.literal" (list $ (printf "%s topic" $role) $topic)) -}}
{{- end -}}
{{- if .Values.ledger.enabled }}{{ $_ := set $topics "ledger" (printf "%s.ledger" $name) }}{{ end -}}
{{- $takesItems := not (or $source (hasKey ($topology.source | default dict) "fields") (dig "source" "chained" false $topology)) -}}
{{- dict "name" $name "topics" $topics "sourceExists" (not (empty $source)) "takesItems" $takesItems | toJson -}}
{{- end -}}

{{/* How long the lane waits for calls under way when it is told to stop. */}}
{{- define "batchgate.drainSeconds" -}}
{{- $ := first . -}}
{{- $light := eq (last .) "light" -}}
{{- $topology := include "batchgate.topology" $ | fromToml -}}
{{- $times := list (dig "heavy" "timeout" "5m" $topology) -}}
{{- if $light -}}
{{- $times = list (dig "destination" "timeout" (eq (dig "destination" "kind" "" $topology) "chat" | ternary "180s" "60s") $topology) -}}
{{- end -}}
{{- range $class := $topology.classes -}}
{{- $own := $class.timeout | default (dig "destination" "timeout" "" $class) -}}
{{- if and $own (or $light (eq ($class.lane | default "") "heavy")) }}{{ $times = append $times $own }}{{ end -}}
{{- end -}}
{{- with dig "worker" "drain" "" $topology }}{{ $times = list . }}{{ end -}}
{{- $longest := 0 -}}
{{- $units := dict "ms" 0.001 "s" 1 "sec" 1 "m" 60 "min" 60 "h" 3600 "d" 86400 -}}
{{- range $times -}}
{{- $text := include "batchgate.literal" (list $ "timeout or [worker] drain" .) -}}
{{- $longest = max $longest (include "batchgate.scaled" (list "a timeout in the topology" $text $units)) -}}
{{- end -}}
{{- $longest -}}
{{- end -}}

{{- define "batchgate.graceSeconds" -}}
{{- $drain := include "batchgate.drainSeconds" . | int -}}
{{- $grace := (get (first .).Values (last .)).terminationGracePeriodSeconds | default (add $drain 30) | int -}}
{{- if lt $grace (add $drain 10 | int) -}}
{{- fail (printf "%s.terminationGracePeriodSeconds is %d, but the lane drains for %d s and needs 10 s more to commit: raise it, or lower [worker] drain" (last .) $grace $drain) -}}
{{- end -}}
{{- $grace -}}
{{- end -}}

{{/* The lane's `[backpressure] memory`. A fifth of the room is left for the allocator's waste. */}}
{{- define "batchgate.memoryBytes" -}}
{{- $ := first . -}}
{{- $lane := last . -}}
{{- $values := get $.Values $lane -}}
{{- $limit := include "batchgate.quantityBytes" (list (printf "%s.resources.limits.memory" $lane) $values.resources.limits.memory) -}}
{{- $reserve := include "batchgate.quantityBytes" (list (printf "%s.memoryReserve" $lane) $values.memoryReserve) -}}
{{- $budget := div (mul (sub $limit $reserve) 4) 5 -}}
{{- if lt $budget 100000000 -}}
{{- fail (printf "%s.resources.limits.memory (%s) leaves under 100MB for items after %s.memoryReserve (%s): raise the limit" $lane $values.resources.limits.memory $lane $values.memoryReserve) -}}
{{- end -}}
{{- with include "batchgate.topology" $ | fromToml | dig "backpressure" "memory" "" -}}
{{- $units := dict "b" 1 "kb" 1e3 "mb" 1e6 "gb" 1e9 "kib" 1024 "mib" 1048576 "gib" 1073741824 -}}
{{- $stated := include "batchgate.scaled" (list "[backpressure] memory" (include "batchgate.literal" (list $ "[backpressure] memory" .)) $units) | int64 -}}
{{- if gt $stated $budget -}}
{{- fail (printf "[backpressure] memory is %s, but %s.resources.limits.memory (%s) has room for %dMB: raise the limit, or remove the key" . $lane $values.resources.limits.memory (div $budget 1000000)) -}}
{{- end -}}
{{- $budget = $stated -}}
{{- end -}}
{{- $budget -}}
{{- end -}}

{{/* The data of a component's ConfigMap. */}}
{{- define "batchgate.files" -}}
{{- $ := first . -}}
{{- $topology := include "batchgate.topology" $ | fromToml -}}
{{- if has (last .) (list "light" "heavy") -}}
{{- $memory := dict "memory" (printf "%sB" (include "batchgate.memoryBytes" .)) -}}
{{- $_ := set $topology "backpressure" (merge $memory ($topology.backpressure | default dict)) -}}
{{- end -}}
{{- merge (dict "topology.toml" (toToml $topology)) $.Values.files | toYaml -}}
{{- end -}}
