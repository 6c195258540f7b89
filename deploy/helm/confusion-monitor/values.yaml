# See docs/kubernetes.md.

image:
  repository: "" # required: build the Dockerfile, and push the image to your registry
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# The text of monitor.toml, without `database`. Required: --set-file config=monitor.toml
config: ""

# 1 with SQLite, and up to 8 with PostgreSQL. 0 stops the monitor.
replicaCount: 1

database:
  # The Secret that holds a postgresql:// URL. If empty, a SQLite file on a volume is used.
  existingSecret: ""
  secretKey: url
  sqlite:
    size: 20Gi
    storageClass: "" # block storage: SQLite's locks are not safe on a network file system
    existingClaim: ""

# Names of existing Secrets.
secrets:
  env: [] # each key becomes an environment variable, for settings such as `password_env`
  files: [] # each is mounted at /etc/monitor-secrets/NAME/, for settings such as `ca_file`

serviceAccount:
  annotations: {} # such as eks.amazonaws.com/role-arn, for AWS_MSK_IAM

listenHost: 0.0.0.0 # "[::]" in an IPv6 cluster
clusterDomain: cluster.local
# The addresses that alerts and dashboards link to. The monitor accepts the host of `consoleUrl`.
consoleUrl: http://localhost:9464
grafanaUrl: http://localhost:3000

# These two need the Prometheus Operator. `labels` must match its selectors.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}

# One ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Raise the memory together with `memory_mb` in the config.
resources:
  requests:
    cpu: 500m
    memory: 1Gi
  limits:
    memory: 2Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
