# The image in which commits are built and measured. nightbench builds it, with a copy of the
# harness as the context. The base is any Debian or Ubuntu image with Python 3.11 or later in apt.
ARG BASE_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE_IMAGE}

ARG APT_PACKAGES="build-essential git"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates python3-venv ${APT_PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

# One requirement a line.
ARG PIP_PACKAGES=""
RUN python3 -m venv /opt/nightbench/venv \
    && printf '%s\n' numpy scipy nvidia-ml-py "${PIP_PACKAGES}" > /opt/nightbench/requirements.txt \
    && /opt/nightbench/venv/bin/pip install --no-cache-dir -r /opt/nightbench/requirements.txt
ENV PATH=/opt/nightbench/venv/bin:${PATH}

# Last, so that a new nightbench release reuses every layer above.
COPY nightbench /opt/nightbench/harness/nightbench
ENV PYTHONPATH=/opt/nightbench/harness
ENTRYPOINT []
