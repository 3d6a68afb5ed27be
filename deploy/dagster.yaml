storage:
  postgres:
    postgres_db:
      # The driver is named because Dagster's NOTIFY needs psycopg2.
      scheme: postgresql+psycopg2
      hostname: postgres
      port: 5432
      db_name: dagster
      username: mdh
      password: {env: MDH_CATALOG_PASSWORD}
concurrency:
  runs:
    # Each run holds its partition in memory.
    max_concurrent_runs: 4
run_queue:
  dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
  # A run whose container was killed would otherwise hold its place in the queue for ever.
  max_runtime_seconds: 21600
telemetry:
  enabled: false
nux:
  enabled: false
