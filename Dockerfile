# Two images: `--target api` and `--target worker`.

# DXC 1.9 needs glibc 2.38. Debian 13 and Ubuntu 24.04 have it; Debian 12 does not.
ARG BASE_IMAGE=docker.io/library/debian:trixie-slim


FROM ${BASE_IMAGE} AS base
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/shaderaudit shaderaudit
ENV PATH=/opt/venv/bin:$PATH LANG=C.UTF-8 SHADERAUDIT_HOME=/var/lib/shaderaudit


FROM base AS build
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /opt/venv
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source


FROM base AS worker
ARG DEBIAN_FRONTEND=noninteractive
ARG COMPILERS="clang llvm"
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap libfaketime ${COMPILERS} \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/venv /opt/venv
USER 10001
# Microsoft's release, such as 1.9.2609. A mirror, or a release that shaderaudit does not know,
# also takes the other two. Without a version the image has no dxc.
ARG DXC_VERSION=""
ARG DXC_URL=""
ARG DXC_SHA256=""
RUN [ -z "${DXC_VERSION}" ] || shaderaudit toolchain install dxc "${DXC_VERSION}" --name dxc \
    ${DXC_URL:+--url "${DXC_URL}"} ${DXC_SHA256:+--sha256 "${DXC_SHA256}"}
CMD ["shaderaudit", "worker"]


FROM base AS api
COPY --from=build /opt/venv /opt/venv
USER 10001
EXPOSE 8000
CMD ["shaderaudit", "serve", "--host", "0.0.0.0", "--no-worker"]
