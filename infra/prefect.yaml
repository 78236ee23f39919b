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
    description: Bring the store in line with its sources.
    tags: [subzarr]
    parameters: *parameters
    work_pool: *pool
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: weekly
    entrypoint: subzarr.flows.verify.verify
    description: Read every column back, and recompute a sample.
    tags: [subzarr]
    parameters: *parameters
    work_pool: *pool
    schedules:
      - cron: "0 6 * * 0"
        timezone: UTC

  - name: by-hand
    entrypoint: subzarr.flows.backfill.backfill
    description: Write missing and damaged columns, or list them with dry_run.
    tags: [subzarr]
    parameters: *parameters
    work_pool: *pool
