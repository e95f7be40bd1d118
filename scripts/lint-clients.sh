#!/usr/bin/env bash
# Lints the Rust, Python and JavaScript of the benchmark and the client drivers.
# Run install-clients.sh first.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
installed=$PWD/target/clients
PATH=$installed/venv/bin:$installed/node_modules/.bin:$PATH

cargo fmt --manifest-path scripts/bench/Cargo.toml --all --check
cargo clippy --manifest-path scripts/bench/Cargo.toml --target-dir "$installed/cargo" \
    --locked --workspace --all-targets -- -D warnings

folders=(scripts/bench/peers tests/clients)
ruff format --config scripts/clients/ruff.toml --no-cache --check "${folders[@]}"
ruff check --config scripts/clients/ruff.toml --no-cache "${folders[@]}"
mypy --strict --cache-dir "$installed/mypy" "${folders[@]}"

biome ci --config-path scripts/clients --error-on-warnings "${folders[@]}"
# Through the links, beside which the packages' types are found.
cd "$installed"
tsc --noEmit --strict --allowJs --checkJs --preserveSymlinks --skipLibCheck \
    --module nodenext --target es2022 ./*.mjs
