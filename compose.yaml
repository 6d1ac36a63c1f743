# For trying batchgate on one machine: docker compose up --build
# Grafana is at http://127.0.0.1:3000, Prometheus at port 9090, and Kafka at 127.0.0.1:9092.
name: batchgate

x-batchgate: &batchgate
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    KAFKA: kafka:19092
  volumes:
    - ./compose:/etc/batchgate:ro
  depends_on:
    topics:
      condition: service_completed_successfully

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  topics:
    <<: *batchgate
    command: [topics, /etc/batchgate/topology.toml]
    depends_on:
      kafka:
        condition: service_healthy

  light:
    <<: *batchgate
    command: [run, /etc/batchgate/topology.toml, --lane=light, --instance=light-0, "--http=0.0.0.0:9100"]
    stop_grace_period: 40s

  heavy:
    <<: *batchgate
    command: [run, /etc/batchgate/topology.toml, --lane=heavy, --instance=heavy-0, "--http=0.0.0.0:9100"]
    stop_grace_period: 40s

  traffic:
    <<: *batchgate
    init: true
    entrypoint: [python, /etc/batchgate/traffic.py, /etc/batchgate/topology.toml, "3600"]

  prometheus:
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/batchgate/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.3.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/batchgate.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/batchgate.yaml:ro
      - ./helm/batchgate/files/dashboard.json:/etc/dashboards/batchgate.json:ro
