# Build from the repository's root: docker build -f infra/Dockerfile .
FROM python:3.13-slim

# rasterio's wheel expects the system's expat.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* && pip install --no-cache-dir uv

WORKDIR /opt/subzarr
COPY pyproject.toml uv.lock README.md ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY layout layout
COPY infra infra
RUN uv sync --frozen --no-dev --no-editable --no-cache --extra dask --extra grib --extra netcdf --extra plot \
    && useradd --create-home subzarr

ENV PATH=/opt/subzarr/.venv/bin:$PATH \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/subzarr/ui
USER subzarr
WORKDIR /home/subzarr
CMD ["subzarr", "--help"]
