FROM python:3.12-slim-bookworm AS build
# PyPI's own torch would bring several gigabytes of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
RUN python -m venv /opt/aptevs \
    && /opt/aptevs/bin/pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
COPY pyproject.toml README.md ./
COPY conf conf
COPY aptevs_flwr aptevs_flwr
RUN /opt/aptevs/bin/pip install --no-cache-dir .

FROM python:3.12-slim-bookworm
# Debian's release fixes the package's version.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends dataset-fashion-mnist \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 aptevs \
    && install -d -o aptevs -m 700 /mnt/data /mnt/results /mnt/secrets
COPY --from=build /opt/aptevs /opt/aptevs
ENV PATH=/opt/aptevs/bin:$PATH
USER 1000
ENTRYPOINT ["aptevs"]
