# From the repository's root:
#   docker build --file deploy/Dockerfile --target cpu --tag pixmill-cpu .
#   docker build --file deploy/Dockerfile --target cuda --tag pixmill-cuda .
# With --build-arg MODELS=1 the default models are built in, and it needs no internet.
ARG PYTHON_IMAGE=docker.io/library/python:3.11.14-slim-bookworm

FROM $PYTHON_IMAGE AS base
ENV PATH=/opt/pixmill/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HF_HOME=/cache/huggingface \
    PIXMILL_CACHE=/cache/pixmill \
    PIXMILL_LOG_FORMAT=json \
    PIXMILL_METRICS_HOST=0.0.0.0 \
    PIXMILL_METRICS_PORT=9464 \
    PIXMILL_WEB_HOST=0.0.0.0
RUN python -m venv /opt/pixmill \
 && useradd --uid 10001 --create-home pixmill \
 && install --directory --owner pixmill --group pixmill /cache
# As an environment variable, it also pins the wheel's build dependencies.
ENV PIP_CONSTRAINT=/opt/pixmill/constraints.txt PIP_NO_CACHE_DIR=1
COPY constraints.txt /opt/pixmill/
ENTRYPOINT ["pixmill"]
CMD ["worker"]

# Each target installs torch in a layer of its own, which a change to Pixmill leaves as it is.

# torch's usual build brings its own CUDA libraries. The host needs only the driver.
FROM base AS cuda
# Some clusters mount the driver at that path, without telling the linker.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video LD_LIBRARY_PATH=/usr/local/nvidia/lib64
RUN pip install torch torchvision
RUN --mount=target=/source pip install /source
USER 10001
ARG MODELS=0
RUN if [ "$MODELS" = 1 ]; then pixmill models prepare; fi

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch torchvision
RUN --mount=target=/source pip install /source
USER 10001
ARG MODELS=0
RUN if [ "$MODELS" = 1 ]; then pixmill models prepare; fi
