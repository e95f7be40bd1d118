#!/usr/bin/env bash
# Installs the official conformance suite into target/conformance, at the pinned version.
# Needs Node.js 22 or later, with npm, first on PATH.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
pins=$root/scripts/conformance

if ! node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)'; then
    echo "$0: needs Node.js 22 or later" >&2
    exit 1
fi
mkdir -p "$root/target/conformance"
cd "$root/target/conformance"

# A copy of the pins, made last, marks an install as complete and current.
if ! cmp -s "$pins/package-lock.json" node_modules/installed.json; then
    cp "$pins/package.json" "$pins/package-lock.json" .
    npm ci --ignore-scripts --no-audit --no-fund
    cp package-lock.json node_modules/installed.json
fi
# The tests use this Node, whichever is on their PATH.
ln -sf "$(node -p process.execPath)" node
