# Everything on one machine. docs/deploy.md says how to write the .env that it needs.
name: pixmill

x-pixmill: &pixmill
  image: pixmill-cpu
  pull_policy: never
  init: true
  restart: unless-stopped
  # Longer than PIXMILL_GRACE_SECONDS.
  stop_grace_period: 40s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local
  volumes: ["cache:/cache"]
  env_file:
    - path: pixmill.env
      required: false
  environment: &environment
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: pixmill
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?see docs/deploy.md}
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    PIXMILL_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deploy.md}@redis:6379/0
    PIXMILL_IMAGE_BUCKET: images
    PIXMILL_RESULTS_BUCKET: results
  # So that one container fills a new cache from the image, and not several at once.
  depends_on: [dispatcher]
  healthcheck: &health
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/ready')"]
    interval: 15s
    # A first start downloads the models.
    start_period: 20m

x-server: &server
  restart: unless-stopped
  logging: *logging

services:
  redis:
    <<: *server
    image: redis:8.2.2
    command:
      - redis-server
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --save
      - ""
      - --maxmemory
      - ${REDIS_MEMORY:-4gb}
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 3s
      start_period: 5m

  minio:
    <<: *server
    image: &minio ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z}
    command: [server, /data, --quiet]
    environment:
      MINIO_ROOT_USER: pixmill
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_API_SYNC_EVENTS: "on"
      MINIO_NOTIFY_REDIS_ENABLE_PIXMILL: "on"
      MINIO_NOTIFY_REDIS_ADDRESS_PIXMILL: redis:6379
      MINIO_NOTIFY_REDIS_PASSWORD_PIXMILL: ${REDIS_PASSWORD:?}
      MINIO_NOTIFY_REDIS_KEY_PIXMILL: pixmill:events
      MINIO_NOTIFY_REDIS_FORMAT_PIXMILL: access
    volumes: ["minio:/data"]
    ports: ["127.0.0.1:${MINIO_PORT:-9000}:9000"]
    depends_on:
      redis:
        condition: service_healthy

  buckets:
    image: *minio
    entrypoint: [sh, -ec]
    command:
      - |
        mc ready pixmill
        mc mb --ignore-existing pixmill/images pixmill/results
        mc event add --ignore-existing --event put,delete pixmill/images arn:minio:sqs::PIXMILL:redis
    environment:
      MC_HOST_pixmill: http://pixmill:${MINIO_PASSWORD:?}@minio:9000
    restart: on-failure:5
    depends_on: [minio]

  dispatcher:
    <<: *pixmill
    # The worker and the web page use the image that this builds.
    build: &build
      context: ..
      dockerfile: deploy/Dockerfile
      target: cpu
      args:
        MODELS: ${MODELS:-0}
    command: [dispatcher]
    depends_on:
      buckets:
        condition: service_completed_successfully

  worker:
    <<: *pixmill
    command: [worker]

  gpu-worker:
    <<: *pixmill
    profiles: [gpu]
    image: pixmill-cuda
    build:
      <<: *build
      target: cuda
    command: [worker]
    environment:
      <<: *environment
      PIXMILL_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  web:
    <<: *pixmill
    command: [web]
    environment:
      <<: *environment
      PIXMILL_WEB_TOKEN: ${WEB_TOKEN:?see docs/deploy.md}
    ports: ["127.0.0.1:${WEB_PORT:-8465}:8465"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8465/ready')"]

  prometheus:
    <<: *server
    image: prom/prometheus:v3.4.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # Matches no origin. By default the scripts of any web site may read its replies.
      - --web.cors.origin=none
    volumes: ["./monitoring:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    <<: *server
    image: grafana/grafana:12.0.1
    env_file: [monitoring/grafana.env]
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/deploy.md}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/pixmill.json
    volumes: ["./monitoring/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]

volumes:
  cache:
  grafana:
  minio:
  prometheus:
  redis:
