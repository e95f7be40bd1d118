#!/usr/bin/env bash
# Writes the vendorable mcpserver_core.rs from src/, stamps the shim to match it,
# and pins both in the lock. With --check, writes nothing and exits 1 if any is stale.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"
cd "$(dirname "$0")/.."

[[ $# == 0 || $* == --check ]] || die 'usage: generate.sh [--check]'
command -v rustfmt >/dev/null || die 'rustfmt is not on PATH; run: rustup component add rustfmt'

shim=shim/mcpserver_core.sh
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
# Any change to either side of the seam gives another stamp.
wire=$({ grep -v '^_mcp_stamp=' "$shim" && cat src/shell/*; } | cksum | cut -d ' ' -f 1)

print_core() {
    awk -v version="$version" -v wire="$wire" -f scripts/generate.awk | rustfmt --edition 2024
}

print_shim() {
    sed "s/^_mcp_stamp=.*/_mcp_stamp=$version+$wire/" "$shim"
}

# deliver FILE PRINTER
deliver() {
    local fresh
    fresh=$("$2") || die "cannot generate $1"
    if printf '%s\n' "$fresh" | cmp -s - "$1"; then return; fi
    [[ -z $check ]] || die "$1 is stale; run scripts/generate.sh"
    printf '%s\n' "$fresh" >"$1"
}

check=${1-}
set -o pipefail
deliver mcpserver_core.rs print_core
deliver "$shim" print_shim
scripts/update-lock.sh "$@"
