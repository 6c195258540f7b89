apiVersion: v1
kind: Service
metadata:
  name: {{ include "monitor.name" . }}
  labels:
    {{- include "monitor.labels" . | nindent 4 }}
spec:
  # A worker is not ready while Kafka is down, which is when its status page is needed.
  publishNotReadyAddresses: true
  selector:
    {{- include "monitor.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: 9464
      targetPort: http
