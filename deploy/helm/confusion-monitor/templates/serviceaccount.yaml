apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "monitor.name" . }}
  labels:
    {{- include "monitor.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
