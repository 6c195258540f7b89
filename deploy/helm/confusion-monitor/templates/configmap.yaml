apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "monitor.name" . }}
  labels:
    {{- include "monitor.labels" . | nindent 4 }}
data:
  monitor.toml: {{ required "give the monitor's config: --set-file config=monitor.toml" .Values.config | toJson }}
