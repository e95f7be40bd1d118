# A server on Debian. See docs/platforms.md.
ARG BASE_IMAGE=debian:stable-slim
ARG RUST_IMAGE=rust:1-slim-bookworm
# A folder of the build context that vendor.sh has filled. With it, nothing is compiled.
ARG VENDOR_DIR

FROM ${RUST_IMAGE} AS rust
RUN rustup target add "$(uname -m)-unknown-linux-musl"
WORKDIR /src
COPY . .

FROM rust AS build
RUN scripts/build-release.sh /dist && cp shim/mcpserver_core.sh /dist

FROM rust AS build-http
RUN scripts/build-release.sh --http /dist

FROM scratch AS build-vendored
ARG VENDOR_DIR
# The default is for builders that run even the stages that nothing uses.
COPY ${VENDOR_DIR:-shim}/mcpserver_* /dist/

FROM build-vendored AS build-http-vendored
FROM build${VENDOR_DIR:+-vendored} AS helper
FROM build-http${VENDOR_DIR:+-vendored} AS gateway

FROM ${BASE_IMAGE} AS base
ARG WITH_JQ=1
RUN if [ "$WITH_JQ" != 0 ]; then \
        apt-get update && apt-get install -y --no-install-recommends jq && rm -rf /var/lib/apt/lists/*; \
    fi

# The base with a Rust toolchain, for scripts/test-linux.sh.
FROM base AS test
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates gcc libc6-dev
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
WORKDIR /src
COPY . .
CMD ["cargo", "test", "--locked", "--test", "it"]

FROM base AS files
# A folder of the build context that holds server.sh.
ARG SERVER_DIR=scripts/docker/example
COPY --from=helper /dist/mcpserver_core.sh /dist/mcpserver_core-linux-* /usr/local/bin/
# Fails if no binary was vendored for this processor.
RUN "mcpserver_core-linux-$(uname -m)" --version
COPY ${SERVER_DIR} /server

FROM files AS http
COPY --from=gateway /dist/mcpserver_http-linux-* /usr/local/bin/
RUN gateway=/usr/local/bin/mcpserver_http-linux-$(uname -m) \
    && chmod 755 "$gateway" && ln -s "$gateway" /usr/local/bin/mcpserver_http
USER 65534:65534
EXPOSE 8080
# The container's arguments are the gateway's options.
ENTRYPOINT ["sh", "-c", "exec mcpserver_http --listen 0.0.0.0:8080 \"$@\" -- bash /server/server.sh", "sh"]

# The last stage is the default.
FROM files AS server
USER 65534:65534
ENTRYPOINT ["bash", "/server/server.sh"]
