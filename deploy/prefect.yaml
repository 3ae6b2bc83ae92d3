# Three scheduled deployments. From the root of a clone that the worker can also see:
#
#   prefect worker start --pool simnet --type process &
#   SIMNET_ROOT=/srv/simnet prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
#
# SIMNET_ROOT is an absolute path or a URL. It holds pipeline.toml (with out = "runs"),
# sweep.toml and new.csv. Parameters are stored in clear text, so credentials belong in the
# worker's environment.
#
# A server of your own needs this setting, or its restart during a run cancels every later one:
#
#   PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
name: simnet

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

definitions:
  pool: &pool
    name: simnet
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: nightly
    entrypoint: flows/pipeline.py:pipeline
    parameters:
      config: "{{ $SIMNET_ROOT }}/pipeline.toml"
    schedules:
      - cron: "0 2 * * *"
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  - name: hourly
    entrypoint: flows/scoring.py:scoring
    parameters:
      model: "{{ $SIMNET_ROOT }}/runs"
      table: "{{ $SIMNET_ROOT }}/new.csv"
      out: "{{ $SIMNET_ROOT }}/scores"
    schedules:
      - cron: "30 * * * *"
    concurrency_limit: *one_at_a_time
    work_pool: *pool

  - name: weekly
    entrypoint: flows/dann_sweep.py:dann_sweep
    parameters:
      config: "{{ $SIMNET_ROOT }}/sweep.toml"
    schedules:
      - cron: "0 4 * * 0"
    concurrency_limit: *one_at_a_time
    work_pool: *pool
