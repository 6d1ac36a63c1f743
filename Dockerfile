FROM python:3.15-trixie AS build
ARG EXTRAS=http,ledger,models,postgres,registry
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY schemas schemas
COPY topologies topologies
COPY streams streams
RUN python -m venv /opt/batchgate
RUN /opt/batchgate/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.15-slim-trixie
ARG VERSION=0.1.0
ARG REVISION=""
ARG SOURCE=""
LABEL org.opencontainers.image.title="batchgate" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.source="${SOURCE}"
COPY --from=build /opt/batchgate /opt/batchgate
# The base image has no bytecode, and a read-only root could never gain any, so each start would compile it again.
RUN python -m compileall -q -x site-packages /usr/local/lib/python3.15
ENV PATH="/opt/batchgate/bin:${PATH}" \
    HOME=/tmp \
    PYTHONUNBUFFERED=1
# Kubernetes can check runAsNonRoot only against a number.
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["batchgate"]
CMD ["--help"]
