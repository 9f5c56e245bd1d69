# The three commands. From the repository's root:
#
#   docker build -f ci/Dockerfile --build-arg SERVEMARK_COMMIT="$(git rev-parse --short=12 HEAD)" -t servemark:0.2.0 .
#
# BUILD_IMAGE needs Rust and a C compiler. BASE_IMAGE needs only a glibc that is no older than that image's, and libgcc.

ARG BUILD_IMAGE=rust:1-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG SERVEMARK_COMMIT
WORKDIR /source
COPY . .
RUN cargo install --locked --no-track --path . --root /installed/usr/local && strip /installed/usr/local/bin/*
# HTTPS, to a server or to the model hub, uses the system's roots.
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /installed/etc/ssl/certs/ca-certificates.crt \
    && install -d -o 1000 -g 1000 /installed/home/servemark

FROM ${BASE_IMAGE}
COPY --from=build /installed/ /
ENV HOME=/home/servemark
USER 1000:1000
WORKDIR /home/servemark
CMD ["loadgen", "--help"]
