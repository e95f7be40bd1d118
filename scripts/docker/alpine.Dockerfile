# A server on Alpine. See docs/platforms.md.
ARG BASE_IMAGE=alpine:3
ARG RUST_IMAGE=rust:1-alpine
# A folder of the build context that vendor.sh has filled. With it, nothing is compiled.
ARG VENDOR_DIR

FROM ${RUST_IMAGE} AS rust
RUN apk add --no-cache bash musl-dev
WORKDIR /src
COPY . .

FROM rust AS build
RUN scripts/build-release.sh /dist && cp shim/mcpserver_core.sh /dist

FROM scratch AS build-vendored
ARG VENDOR_DIR
COPY ${VENDOR_DIR}/mcpserver_core.sh ${VENDOR_DIR}/mcpserver_core-linux-* /dist/

FROM build${VENDOR_DIR:+-vendored} AS helper

FROM ${BASE_IMAGE} AS base
ARG WITH_JQ=1
RUN apk add --no-cache bash && if [ "$WITH_JQ" != 0 ]; then apk add --no-cache jq; fi

# The base with a Rust toolchain, for scripts/test-linux.sh.
FROM base AS test
RUN apk add --no-cache gcc musl-dev
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
WORKDIR /src
COPY . .
CMD ["cargo", "test", "--locked", "--test", "it"]

FROM base AS server
# A folder of the build context that holds server.sh.
ARG SERVER_DIR=scripts/docker/example
COPY --from=helper /dist/mcpserver_core* /usr/local/bin/
# Fails if no binary was vendored for this processor.
RUN "mcpserver_core-linux-$(uname -m)" --version
COPY ${SERVER_DIR} /server
USER 65534:65534
ENTRYPOINT ["bash", "/server/server.sh"]
