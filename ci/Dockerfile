# The three commands. From the repository's root:
#
#   docker build -f ci/Dockerfile --build-arg SERVEMARK_COMMIT="$(git rev-parse --short=12 HEAD)" -t servemark:0.1.0 .

FROM rust:1-bookworm AS build
ARG SERVEMARK_COMMIT
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed && strip /installed/bin/*

FROM debian:bookworm-slim
# HTTPS, to a server or to the model hub, uses the system's roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/ /usr/local/bin/
RUN useradd --create-home --uid 1000 servemark
USER 1000
WORKDIR /home/servemark
CMD ["loadgen", "--help"]
