# One image for the command, the Dask scheduler and workers, and the Prefect server and worker.
# From the root of a clone: docker build -f deploy/Dockerfile -t simnet-dist:0.1.0 .
FROM python:3.11-slim-bookworm

ENV PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false \
    PREFECT_HOME=/home/simnet/.prefect \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/simnet/.prefect/ui \
    DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False

WORKDIR /opt/simnet
COPY requirements/runtime.txt requirements/
RUN pip install --no-cache-dir -r requirements/runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY simnet_dist /opt/simnet/simnet_dist
RUN pip install --no-cache-dir --no-deps . && rm -r simnet_dist
# Into the package, where any user can read it, and for processors other than the builder's.
RUN simnet compile --portable
# KubeCluster starts dask-scheduler and dask-worker, which Dask does not install.
RUN for role in scheduler worker; do \
        printf '#!/bin/sh\nexec dask %s "$@"\n' $role > /usr/local/bin/dask-$role \
        && chmod +x /usr/local/bin/dask-$role; \
    done
COPY flows flows
COPY deploy/prefect.yaml deploy/

RUN useradd --uid 10001 --create-home simnet \
    && install -d -o simnet -g simnet /home/simnet/.prefect
USER 10001
WORKDIR /home/simnet
CMD ["simnet", "--help"]
