# Any Debian-like image with Python 3.11 or newer and venv. Give a digest to pin it to the byte.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

WORKDIR /opt/mdh
COPY requirements.txt ./
RUN python3 -m venv venv && venv/bin/pip install --no-cache-dir -r requirements.txt

# Such as "celery" or "celery,train". requirements-dev.txt holds the pins of every extra.
ARG EXTRAS=""
COPY pyproject.toml requirements-dev.txt README.md LICENSE workspace.yaml ./
COPY mdh_assets mdh_assets
RUN venv/bin/pip install --no-cache-dir -c requirements-dev.txt ".${EXTRAS:+[$EXTRAS]}" && rm -r mdh_assets \
    && useradd --uid 10001 --create-home mdh && install -d -o mdh /data /data/dagster \
    && printf 'telemetry:\n  enabled: false\n' > /data/dagster/dagster.yaml

USER 10001
WORKDIR /data
VOLUME /data
ENV PATH=/opt/mdh/venv/bin:$PATH MDH_HOME=/data/hub DAGSTER_HOME=/data/dagster DAGSTER_DISABLE_TELEMETRY=1
# For the image as a code location. deploy/compose.yaml gives the webserver and the daemon checks of their own.
HEALTHCHECK --interval=30s --timeout=30s --start-period=120s \
    CMD ["dagster", "api", "grpc-health-check", "--host", "127.0.0.1", "--port", "4000"]
# The UI has no login, so the image starts no server unless it is told to.
CMD ["mdh", "run", "-m", "mdh_assets.examples.definitions"]
