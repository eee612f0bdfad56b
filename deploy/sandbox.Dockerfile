# The default image of a sandbox, which `make sandbox-image` builds. It holds nothing of Redoubt's.
ARG BASE=python:3.13-slim
FROM $BASE
ARG PACKAGES="ca-certificates curl git procps"
RUN if [ -n "$PACKAGES" ]; then \
      apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
ENV LANG=C.UTF-8
