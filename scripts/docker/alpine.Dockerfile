# A server on Alpine. Build it from the repository's root; see docs/platforms.md.
ARG BASE_IMAGE=alpine:3
ARG RUST_IMAGE=rust:1-alpine

FROM ${RUST_IMAGE} AS build
RUN apk add --no-cache bash musl-dev
WORKDIR /src
COPY . .
RUN scripts/build-release.sh /dist

FROM ${BASE_IMAGE} AS base
ARG WITH_JQ=1
RUN apk add --no-cache bash && if [ "$WITH_JQ" != 0 ]; then apk add --no-cache jq; fi

# The base with a Rust toolchain, for scripts/test-linux.sh.
FROM base AS test
RUN apk add --no-cache gcc musl-dev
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
