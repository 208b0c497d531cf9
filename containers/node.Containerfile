# A TRE's node. From the root of a checkout:
#   podman build -f containers/node.Containerfile -t trefed-node .
# docs/upkeep.md says how to run it.

ARG PYTHON=docker.io/library/python:3.11-slim-bookworm

FROM ${PYTHON} AS build
ARG EXTRAS=formats,linked,postgres
WORKDIR /source
COPY pyproject.toml constraints.txt hatch_build.py README.md LICENSE ./
COPY trefed trefed
RUN python -m venv /opt/trefed \
 && /opt/trefed/bin/pip install --no-cache-dir -c constraints.txt ".[${EXTRAS}]"

FROM ${PYTHON}
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin trefed \
 && install -d -o trefed -g trefed -m 0700 /site
COPY --from=build /opt/trefed /opt/trefed
ENV PATH=/opt/trefed/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/compiled
USER 10001
WORKDIR /site
VOLUME /site
HEALTHCHECK --interval=60s --timeout=60s --start-period=120s CMD ["trefed", "status", "site.toml"]
ENTRYPOINT ["trefed"]
CMD ["node", "site.toml"]
