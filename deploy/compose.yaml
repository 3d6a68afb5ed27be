# MetaDataHub on one server. docs/reference/deployment.md has the settings.
name: mdh

x-mdh: &mdh
  build:
    context: ..
  init: true
  restart: unless-stopped
  environment:
    # The password is in no URL, so it needs no escaping. As PGPASSWORD, it would be offered to every Sql source.
    MDH_CATALOG_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in deploy/.env}
    MDH_CATALOG_URL: postgresql://mdh@postgres:5432/mdh
    MDH_STORE_URL: ${MDH_STORE_URL:-/data/hub/parts}
    DAGSTER_HOME: /data/dagster
    DAGSTER_DISABLE_TELEMETRY: "1"
    # Passed on only if they are set.
    AWS_ENDPOINT_URL:
    AWS_REGION:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
  working_dir: /project
  volumes:
    - data:/data
    - ./dagster.yaml:/data/dagster/dagster.yaml:ro
    - ./workspace.yaml:/data/dagster/workspace.yaml:ro
    - ${MDH_PROJECT:-./project}:/project:ro

x-patience: &patience
  interval: 30s
  timeout: 30s
  start_period: 120s

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: mdh
      POSTGRES_DB: mdh
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./init.sql:/docker-entrypoint-initdb.d/init.sql:ro
    healthcheck:
      # Over TCP, since the server that runs init.sql answers on the socket before it restarts.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mdh]
      interval: 5s
      start_period: 60s

  # Loads the pipelines and executes their runs. Its health check is the image's.
  code:
    <<: *mdh
    command: [dagster, code-server, start, --host, 0.0.0.0, --port, "4000", --python-file, definitions.py]
    depends_on:
      postgres: {condition: service_healthy}

  webserver:
    <<: *mdh
    command: [dagster-webserver, --host, 0.0.0.0, --port, "3000", --workspace, /data/dagster/workspace.yaml]
    ports:
      # The UI has no login, so it is published on loopback only.
      - 127.0.0.1:${MDH_UI_PORT:-3000}:3000
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/server_info')"]
    depends_on:
      code: {condition: service_healthy}

  daemon:
    <<: *mdh
    command: [dagster-daemon, run, --workspace, /data/dagster/workspace.yaml]
    healthcheck:
      <<: *patience
      test: [CMD, dagster-daemon, liveness-check]
    depends_on:
      # The first to start makes Dagster's tables, and two must not do so at once.
      webserver: {condition: service_healthy}

volumes:
  data:
  postgres:
