# The image in which commits are built and measured. nightbench builds it, with a copy of the
# harness as the context. The base is any Debian or Ubuntu image with Python 3.11 or later in apt.
# Layers run from what changes least to what changes most.
ARG BASE_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE_IMAGE}

ENV PATH=/opt/nightbench/venv/bin:/usr/local/cuda/bin:${PATH} PIP_NO_CACHE_DIR=1 \
    PYTHONPATH=/opt/nightbench/harness
ENTRYPOINT []
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/nightbench/venv \
    && pip install numpy==2.4.6 scipy==1.17.1 nvidia-ml-py==13.620.70 absl-py==2.3.1 ninja==1.13.0

ARG APT_PACKAGES="build-essential git"
RUN if [ -n "${APT_PACKAGES}" ]; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ${APT_PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi

# A base without nvcc gets NVIDIA's wheels of it, apart from the copies that frameworks pin.
ARG CUDA_VERSION=""
RUN if [ -n "${CUDA_VERSION}" ] && ! command -v nvcc; then \
        pip install --target /opt/cuda "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==${CUDA_VERSION}" \
        && ln -s /opt/cuda/nvidia/cu* /usr/local/cuda \
        && cd /usr/local/cuda && ln -s lib lib64 && ln -s "$(basename lib/libcudart.so.*)" lib/libcudart.so; \
    fi

# One requirement a line.
ARG PIP_PACKAGES=""
RUN printf '%s\n' "${PIP_PACKAGES}" > /opt/nightbench/requirements.txt \
    && pip install -r /opt/nightbench/requirements.txt

COPY nightbench /opt/nightbench/harness/nightbench
