# A server on Debian. Build it from the repository's root; see docs/platforms.md.
ARG BASE_IMAGE=debian:stable-slim
ARG RUST_IMAGE=rust:1-slim-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN scripts/build-release.sh /dist

FROM ${BASE_IMAGE} AS base
ARG WITH_JQ=1
RUN if [ "$WITH_JQ" != 0 ]; then \
        apt-get update && apt-get install -y --no-install-recommends jq && rm -rf /var/lib/apt/lists/*; \
    fi

# The base with a Rust toolchain, for scripts/test-linux.sh.
FROM base AS test
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates gcc libc6-dev
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY --from=build /usr/local/cargo /usr/local/cargo
COPY --from=build /usr/local/rustup /usr/local/rustup
WORKDIR /src
COPY . .
CMD ["cargo", "test", "--locked", "--test", "it"]

FROM base AS server
# A folder of the build context that holds server.sh.
ARG SERVER_DIR=scripts/docker/example
COPY --from=build /dist/mcpserver_core-linux-* /src/shim/mcpserver_core.sh /usr/local/bin/
COPY ${SERVER_DIR} /server
USER 65534:65534
ENTRYPOINT ["bash", "/server/server.sh"]
