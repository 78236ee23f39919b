# Deployments for one store, which must have been built once from its sources.
#
#   export SUBZARR_STORE=s3://bucket/dem.zarr
#   prefect worker start --type process --pool subzarr    # it holds the AWS variables
#   prefect --no-prompt deploy --prefect-file infra/prefect.yaml --all
name: subzarr
pull: []  # the flows come with the installed package

definitions:
  pool: &pool
    name: subzarr
  parameters: &parameters
    store: "{{ $SUBZARR_STORE }}"

deployments:
  - name: nightly
    entrypoint: subzarr.flows.build.build
    parameters: *parameters
    work_pool: *pool
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: weekly
    entrypoint: subzarr.flows.verify.verify
    parameters: *parameters
    work_pool: *pool
    schedules:
      - cron: "0 6 * * 0"
        timezone: UTC

  - name: by-hand
    entrypoint: subzarr.flows.backfill.backfill
    parameters: *parameters
    work_pool: *pool
