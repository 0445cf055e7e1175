# Kafka, two workers, the demo's traffic and Prometheus:
#   docker compose -f deploy/compose.yaml up --build
# Status pages: http://localhost:8081 and :8082. Prometheus: http://localhost:9090.
name: fyke

x-fyke: &fyke
  build: { context: .., dockerfile: deploy/Dockerfile }
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  volumes:
    - cache:/var/cache/fyke
    - ../service/fyke/local/demo:/etc/fyke:ro

x-worker: &worker
  <<: *fyke
  environment:
    FYKE_KAFKA__BOOTSTRAP: kafka:19092
    FYKE_HTTP__HOST: 0.0.0.0
    FYKE_HTTP__PORT: "8080"
  depends_on:
    kafka: { condition: service_healthy }
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8080/readyz")
    interval: 5s
    start_period: 5m

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server localhost:9092
      interval: 10s
      start_period: 1m

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8082:8080"]

  traffic:
    <<: *fyke
    command: [demo, --traffic, "kafka:19092"]
    depends_on:
      worker-1: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./monitoring:/etc/prometheus:ro"]

volumes:
  cache:
