# Airflow with nightbench, for the hub and for GPU hosts. The context is the repository's root.
# The base is Debian 13 or later, which has the docker command apart from the engine.
ARG BASE_IMAGE=debian:trixie-slim
FROM ${BASE_IMAGE}

ENV PATH=/opt/venv/bin:${PATH} \
    UV_PROJECT_ENVIRONMENT=/opt/venv UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never \
    NIGHTBENCH_HOME=/var/lib/nightbench \
    AIRFLOW_HOME=/opt/airflow \
    AIRFLOW__CORE__DAGS_FOLDER=/opt/nightbench/dags \
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION=false \
    AIRFLOW__CORE__EXECUTOR=CeleryExecutor \
    AIRFLOW__CORE__LOAD_EXAMPLES=false
ENTRYPOINT ["tini", "--"]
WORKDIR /opt/nightbench

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates curl docker-cli git git-lfs openssh-client python3-venv tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.13.15 \
    && git config --system safe.directory '*' \
    && useradd --uid 50000 --create-home nightbench \
    && install --directory --owner nightbench /var/lib/nightbench /opt/airflow

COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --locked --no-dev --extra fleet --no-install-project

COPY . .
RUN /opt/uv/bin/uv sync --locked --no-dev --extra fleet --no-editable --no-compile-bytecode \
    && /opt/venv/bin/python -m compileall -q /opt/venv/lib/*/site-packages/nightbench

USER nightbench
WORKDIR /opt/airflow
