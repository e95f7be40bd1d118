#!/usr/bin/env bash
# Builds the benchmark and its peers under target/, then runs it.
# Needs Linux, jq and what install-clients.sh needs. For options: --help.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

"$root/scripts/install-clients.sh" node python >&2
cargo build --locked --release --manifest-path "$root/scripts/bench/Cargo.toml" \
    --target-dir "$root/target/clients/cargo" --package bench --package rmcp-peer

exec "$root/target/clients/cargo/release/bench" "$@"
