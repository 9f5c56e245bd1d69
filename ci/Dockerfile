# The three commands. From the repository's root:
#
#   docker build -f ci/Dockerfile --build-arg SERVEMARK_COMMIT="$(git rev-parse --short=12 HEAD)" -t servemark:0.1.0 .
#
# BUILD_IMAGE needs Rust and a C compiler. BASE_IMAGE needs only a glibc that is no older than that image's, and libgcc.

ARG BUILD_IMAGE=rust:1-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG SERVEMARK_COMMIT
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed && strip /installed/bin/* && mkdir -p /homes/servemark

FROM ${BASE_IMAGE}
# HTTPS, to a server or to the model hub, uses the system's roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/ /usr/local/bin/
COPY --from=build --chown=1000:1000 /homes/ /home/
ENV HOME=/home/servemark
USER 1000:1000
WORKDIR /home/servemark
CMD ["loadgen", "--help"]
