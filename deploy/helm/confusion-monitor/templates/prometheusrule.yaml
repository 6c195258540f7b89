{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "monitor.name" . }}
  labels:
    {{- include "monitor.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- include "monitor.readGeneratedFile" (list . "files/rules.yml") | fromYaml | toYaml | nindent 2 }}
{{- end }}
