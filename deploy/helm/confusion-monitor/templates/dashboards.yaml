{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "monitor.name" $ }}-{{ base $path | trimSuffix ".json" }}
  labels:
    {{- include "monitor.labels" $ | nindent 4 }}
    {{- range $key, $value := $.Values.dashboards.labels }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
data:
  # Grafana's sidecar writes the keys of all ConfigMaps into one directory.
  confusion-{{ base $path }}: {{ include "monitor.readGeneratedFile" (list $ $path) | toJson }}
{{- end }}
{{- end }}
