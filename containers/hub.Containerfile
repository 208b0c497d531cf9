# A coordinator or relay: the SuperLink, nginx and any host. From the root of a checkout:
#   podman build -f containers/hub.Containerfile -t trefed-hub .
# docs/upkeep.md says how to run it.

ARG PYTHON=docker.io/library/python:3.11-slim-bookworm

FROM ${PYTHON} AS build
ARG EXTRAS=""
WORKDIR /source
COPY pyproject.toml constraints.txt hatch_build.py README.md LICENSE ./
COPY trefed trefed
RUN python -m venv /opt/trefed \
 && /opt/trefed/bin/pip install --no-cache-dir -c constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM ${PYTHON}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends nginx-light \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin trefed \
 && install -d -o trefed -g trefed -m 0700 /hub
COPY --from=build /opt/trefed /opt/trefed
ENV PATH=/opt/trefed/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/compiled
USER 10001
WORKDIR /hub
VOLUME /hub
HEALTHCHECK --interval=60s --timeout=60s --start-period=120s CMD ["trefed", "status"]
ENTRYPOINT ["trefed"]
CMD ["hub"]
