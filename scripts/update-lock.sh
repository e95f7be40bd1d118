#!/usr/bin/env bash
# Pins the version and the two vendorable files in this repository's own
# .mcp-sdk.lock. With --check, writes nothing and exits 1 if the lock is stale.

# shellcheck source=vendor.sh
source "$(dirname "$0")/vendor.sh"
cd "$(dirname "$0")/.."

[[ $# == 0 || $* == --check ]] || die 'usage: update-lock.sh [--check]'

tag=v$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
lock_set version "$tag"
fresh=$(
    echo '# Written by scripts/update-lock.sh. The format is in docs/vendoring.md.'
    print_lock "$tag" "${SOURCE_PATHS[@]}"
)

if (($# == 0)); then
    printf '%s\n' "$fresh" >"$LOCK"
elif ! printf '%s\n' "$fresh" | diff -u "$LOCK" - >&2; then
    die "$LOCK is stale; run scripts/update-lock.sh"
fi
