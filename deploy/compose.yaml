# Prefect, Dask and an S3 store on one machine:
#
#   export AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=...   # invent them; the store adopts them
#   docker compose -f deploy/compose.yaml up --build
#
# Whoever reaches the Dask or the Prefect port can run code here. Keep them on loopback.

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key id for the store}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the store}

x-simnet: &simnet
  image: simnet-dist:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  environment:
    <<: *credentials
    AWS_ENDPOINT_URL: http://store:8333
    AWS_EC2_METADATA_DISABLED: "true"
    PREFECT_API_URL: http://prefect-server:4200/api
    SIMNET_ROOT: s3://simnet
    DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE: "False"  # with nothing to spill, it would never resume

services:
  store:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3 -ip=127.0.0.1 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    restart: unless-stopped
    environment: *credentials
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]

  bucket:
    <<: *simnet
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('simnet', exist_ok=True)"]
    restart: on-failure
    depends_on: [store]

  dask-scheduler:
    <<: *simnet
    # For all services: several builds of one image would collide.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    pull_policy: build
    command: dask scheduler --port 8786 --no-dashboard
    environment: {}
    ports: ["127.0.0.1:8786:8786"]

  dask-worker:
    <<: *simnet
    command: dask worker tcp://dask-scheduler:8786 --nthreads 1 --memory-limit 2GiB --no-dashboard
    deploy:
      replicas: 2
    depends_on: [dask-scheduler]

  prefect-server:
    <<: *simnet
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      # In memory, a restart would lose a run's lease, and its slot would stay taken for ever.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      retries: 18
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/simnet/.prefect"]

  prefect-worker:
    <<: *simnet
    command: prefect worker start --pool simnet --type process
    depends_on:
      prefect-server: {condition: service_healthy}

  # Tries again until the worker has created its pool.
  deployments:
    <<: *simnet
    command: sh -c "prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml"
    working_dir: /opt/simnet
    restart: on-failure
    depends_on: [prefect-worker]

volumes:
  prefect:
  store:
