# Targets: gateway, worker (CPU) and worker-cuda. docs/deployment.md says how to run them.

FROM python:3.14-slim-trixie AS base
ENV PATH=/opt/pixrinse/bin:$PATH

FROM base AS build
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
RUN python -m venv /opt/pixrinse
COPY requirements requirements
RUN pip install -r requirements/gateway.txt s3fs

FROM build AS build-wheel
COPY . .
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM build AS build-gateway
COPY --from=build-wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl

# The default build of torch brings its own CUDA libraries. The driver comes from the host.
FROM build AS build-worker-cuda
RUN pip install -r requirements/worker.txt
COPY --from=build-wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl

FROM build AS build-worker
# An index of CPU builds saves several gigabytes.
ARG TORCH_INDEX=
RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision
RUN pip install -r requirements/worker.txt
COPY --from=build-wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl

FROM base AS runtime
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --home-dir /data pixrinse && install -d -o pixrinse -g pixrinse /data /store
ENV PIXRINSE_HOME=/data PIXRINSE_STORE_URL=/store PIXRINSE_LOG_FORMAT=json MALLOC_ARENA_MAX=2
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["pixrinse"]

FROM runtime AS runtime-worker
ENV PIXRINSE_PULSE_FILE=/tmp/pulse
HEALTHCHECK --interval=10s --start-period=10m CMD find /tmp/pulse -mmin -10 | grep -q .
CMD ["worker"]

FROM runtime AS gateway
COPY --from=build-gateway /opt/pixrinse /opt/pixrinse
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=10m \
    CMD python -c "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"
CMD ["gateway", "--host", "0.0.0.0"]

FROM runtime-worker AS worker-cuda
COPY --from=build-worker-cuda /opt/pixrinse /opt/pixrinse
# GKE mounts the driver in /usr/local/nvidia. With a device named, a worker that cannot use it stops.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64 CUDA_VISIBLE_DEVICES=0

FROM runtime-worker AS worker
COPY --from=build-worker /opt/pixrinse /opt/pixrinse
