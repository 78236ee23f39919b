# MinIO, a Prefect server on PostgreSQL, and a worker, all on loopback.
# Set MINIO_ROOT_USER, MINIO_ROOT_PASSWORD, POSTGRES_PASSWORD, and PREFECT_API_AUTH_STRING (as
# name:password), then:
#
#   docker compose -f infra/compose.yaml up --build
name: subzarr

x-subzarr: &subzarr
  build:
    context: ..
    dockerfile: infra/Dockerfile
  restart: unless-stopped

services:
  minio:
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
    entrypoint: [sh, -c, "mkdir -p /data/subzarr && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?}
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      retries: 20

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]
      interval: 5s
      retries: 20

  prefect:
    <<: *subzarr
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?}
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "500"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "1"
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  worker:
    <<: *subzarr
    command: [prefect, worker, start, --type, process, --pool, subzarr]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?}
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:?}
      AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?}
      AWS_EC2_METADATA_DISABLED: "true"
    depends_on:
      minio: {condition: service_healthy}
      prefect: {condition: service_healthy}

volumes:
  minio:
  postgres:
