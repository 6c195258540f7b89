# `docker compose --profile demo up` runs everything on simulated traffic; see docs/on-call.md.
# The default passwords suit one machine only: set your own in a .env file before the first start.
name: confusion-monitor

x-monitor: &monitor
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 12

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    # One property set here drops the image's whole default file, so all of them are stated.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:29092,HOST://:9092,CONTROLLER://localhost:29093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:29092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "true" # the first producer creates a topic; the monitor waits
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 2160 # applies to record timestamps; the demo's are weeks old
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *checks
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:29092", --list]
      timeout: 30s

  postgres:
    image: postgres:18.6
    restart: unless-stopped
    environment:
      POSTGRES_DB: monitor
      POSTGRES_USER: monitor
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-monitor}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *checks
      # Over TCP, since the server that sets up a new volume listens on its Unix socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=monitor]

  monitor:
    <<: *monitor
    command: [run, --listen, "0.0.0.0:9464"]
    environment:
      MONITOR_CONFIG: /etc/monitor/monitor.toml
      MONITOR_DATABASE: postgresql://monitor@postgres:5432/monitor
      PGPASSWORD: ${POSTGRES_PASSWORD:-monitor}
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["./deploy/monitor.toml:/etc/monitor/monitor.toml:ro"]
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }
    stop_grace_period: 1m
    healthcheck:
      <<: *checks
      # Not /readyz, which fails until the topics exist: Grafana must start without them.
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz')"]

  simulator:
    <<: *monitor
    profiles: [demo]
    command: [simulate, --kafka, --live, --challenger]
    environment:
      MONITOR_CONFIG: /etc/monitor/monitor.toml
    volumes: ["./deploy/monitor.toml:/etc/monitor/monitor.toml:ro"]
    depends_on:
      kafka: { condition: service_healthy }

  # Runs once at each start, when the monitor has created the views that Grafana is allowed to read.
  reader-role:
    image: postgres:18.6
    user: postgres
    command: [psql, --file=/reader.sql, "postgresql://monitor@postgres:5432/monitor"]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:-monitor}
      READER_PASSWORD: ${READER_PASSWORD:-reader}
    volumes: ["./deploy/postgres/reader.sql:/reader.sql:ro"]
    depends_on:
      monitor: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.13.2
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.external-url=http://localhost:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    image: prom/alertmanager:v0.34.0
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://localhost:9093
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./deploy/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  # A placeholder for a pager: `docker compose logs receiver` shows each notification.
  receiver:
    <<: *monitor
    entrypoint: [python, /receiver.py, "0.0.0.0:9095"]
    volumes: ["./deploy/receiver.py:/receiver.py:ro"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9095/')"]

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false" # a failed update unregisters the data sources
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      READER_PASSWORD: ${READER_PASSWORD:-reader}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: { condition: service_healthy }
      reader-role: { condition: service_completed_successfully }
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  alertmanager:
  grafana:
  kafka:
  postgres:
  prometheus:
