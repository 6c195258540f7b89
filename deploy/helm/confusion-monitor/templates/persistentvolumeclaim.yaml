{{- if not (or .Values.database.existingSecret .Values.database.sqlite.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "monitor.name" . }}
  labels:
    {{- include "monitor.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # the counts outlive `helm uninstall`
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.database.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.database.sqlite.size }}
{{- end }}
