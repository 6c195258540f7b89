{{/* At most 48 characters, which leaves room for a suffix within the limit of 63. */}}
{{- define "monitor.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "monitor.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "monitor.labels" -}}
{{ include "monitor.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (root, path). Returns the generated file with its links set to this installation's. */}}
{{- define "monitor.readGeneratedFile" -}}
{{- $root := first . -}}
{{- $text := $root.Files.Get (last .) -}}
{{- $text = replace "http://localhost:3000" (trimSuffix "/" $root.Values.grafanaUrl) $text -}}
{{- replace "http://localhost:9464" (trimSuffix "/" $root.Values.consoleUrl) $text -}}
{{- end }}

{{- define "monitor.validateValues" -}}
{{- $replicaCount := int .Values.replicaCount -}}
{{- if and (gt $replicaCount 1) (not .Values.database.existingSecret) -}}
{{- fail "replicaCount above 1 needs PostgreSQL: set database.existingSecret" -}}
{{- end -}}
{{- if gt $replicaCount 8 -}}
{{- fail "replicaCount must be at most 8, the number of shards" -}}
{{- end -}}
{{- $topLevelKeys := regexSplit "(?m)^\\s*\\[" .Values.config 2 | first -}}
{{- if regexMatch "(?m)^\\s*database\\s*=" $topLevelKeys -}}
{{- fail "remove `database` from config: set database.existingSecret, or leave it empty for SQLite" -}}
{{- end -}}
{{- if and (or .Values.prometheusRule.enabled .Values.dashboards.enabled) (not (.Files.Glob "files/dashboards/*.json")) -}}
{{- fail "files/ holds symbolic links into the repository: install from a checkout that has them, or from `helm package`" -}}
{{- end -}}
{{- end }}
