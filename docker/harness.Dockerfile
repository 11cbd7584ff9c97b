# The image in which commits are built and measured. nightbench builds it, with a copy of the
# harness and of install-missing.sh as the context. The base is any Debian or Ubuntu image that has
# Python 3.11 or later, or has it in apt. A base that lacks nothing is built on with no network.
# Layers run from what changes least to what changes most.
ARG BASE_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
FROM ${BASE_IMAGE}

ENV PATH=/opt/nightbench/venv/bin:/usr/local/cuda/bin:${PATH} PYTHONPATH=/opt/nightbench/harness \
    PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
ENTRYPOINT []
COPY install-missing.sh /opt/nightbench/
# Folders are mounted at their own paths, which for root lie in /root.
RUN chmod o+x /root && sh /opt/nightbench/install-missing.sh python

ARG APT_PACKAGES="build-essential git"
RUN sh /opt/nightbench/install-missing.sh apt ${APT_PACKAGES}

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
