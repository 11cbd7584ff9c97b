# One host's GPUs. It shares no disk with the hub, and has no way into Airflow's database.
name: nightbench-gpu-host

services:
  worker:
    image: ${AIRFLOW_IMAGE:-nightbench-airflow}
    pull_policy: never
    build:
      context: ../..
      dockerfile: docker/airflow.Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-debian:trixie-slim}
    command: nightbench worker
    # It starts the measuring containers beside itself. They get neither the socket nor root.
    user: root
    network_mode: ${WORKER_NETWORK:-host}
    env_file: .env
    environment:
      AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?}@${HUB:?}:${REDIS_PORT:-6379}/0
      AIRFLOW__CELERY__RESULT_BACKEND: redis://:${REDIS_PASSWORD:?}@${HUB:?}:${REDIS_PORT:-6379}/1
      AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://${HUB:?}:${API_PORT:-8080}/execution/
      AIRFLOW__LOGGING__BASE_LOG_FOLDER: ${WORKER_HOME:-/var/lib/nightbench}/airflow/logs
      NIGHTBENCH_HOST: ${NIGHTBENCH_HOST:?name this host as nightbench.toml does}
      NIGHTBENCH_CONFIG: ${PROJECT_FOLDER:?}/nightbench.toml
      NIGHTBENCH_HOME: ${WORKER_HOME:-/var/lib/nightbench}
    # At the host's own paths, which are the ones that its engine can mount.
    volumes:
      - ${WORKER_HOME:-/var/lib/nightbench}:${WORKER_HOME:-/var/lib/nightbench}
      - ${PROJECT_FOLDER:?}:${PROJECT_FOLDER:?}:ro
      - ${NIGHTBENCH_LOCKS:-/tmp/nightbench-locks}:${NIGHTBENCH_LOCKS:-/tmp/nightbench-locks}
      - /var/run/docker.sock:/var/run/docker.sock
      - /etc/cdi:/etc/cdi:ro  # to see which GPUs the engine can give through CDI
      - /var/run/cdi:/var/run/cdi:ro
    restart: unless-stopped
    logging: {driver: local}  # Docker's default keeps the output without limit
    stop_grace_period: 2m
    healthcheck:
      test: celery --broker "$$AIRFLOW__CELERY__BROKER_URL" inspect ping -t 10 -d celery@$$NIGHTBENCH_HOST
      interval: 60s
      timeout: 20s
      retries: 5
      start_period: 5m
