{{- include "monitor.validateValues" . }}
{{- $name := include "monitor.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "monitor.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  # A new release does not migrate the database while an old worker is live, so a rolling update
  # would never finish. Kafka holds the records meanwhile.
  strategy:
    type: Recreate
  progressDeadlineSeconds: 3900 # longer than the startup probe
  selector:
    matchLabels:
      {{- include "monitor.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "monitor.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }} # it is read only at startup
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: monitor
          image: "{{ required "set image.repository to the image that you built" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - "--listen={{ .Values.listenHost }}:9464"
            # Probes and Prometheus send the pod's address as the Host. IPv6 needs the brackets.
            - "--allowed-host=[$(POD_IP)]"
            {{- $domain := printf "%s.%s" $name .Release.Namespace }}
            {{- range list $name $domain (printf "%s.svc" $domain) (printf "%s.svc.%s" $domain .Values.clusterDomain) (urlParse .Values.consoleUrl).host }}
            - "--allowed-host={{ required "consoleUrl must be a URL such as https://monitor.example.com" . }}"
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: MONITOR_CONFIG
              value: /etc/monitor/monitor.toml
            - name: MONITOR_DATABASE
              {{- with .Values.database.existingSecret }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: {{ quote $.Values.database.secretKey }}
              {{- else }}
              value: sqlite:////data/monitor.db
              {{- end }}
          {{- with .Values.secrets.env }}
          envFrom:
            {{- range . }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
          {{- end }}
          ports:
            - name: http
              containerPort: 9464
          # Nothing is served during a migration, and a kill would roll it back: allow an hour.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 10
            timeoutSeconds: 10
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/monitor, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            {{- range $index, $secret := .Values.secrets.files }}
            - { name: secret-{{ $index }}, mountPath: /etc/monitor-secrets/{{ $secret }}, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: data
          {{- if .Values.database.existingSecret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ .Values.database.sqlite.existingClaim | default $name | quote }}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- range $index, $secret := .Values.secrets.files }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 0440
        {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
