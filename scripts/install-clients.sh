#!/usr/bin/env bash
# Installs the official MCP SDKs and their linters into target/clients, at the
# pinned versions. Needs Node.js 20 with npm, Python 3.11 with venv, and Cargo.
#
# Usage: scripts/install-clients.sh [node] [python] [rmcp]    (default: all)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
pins=$root/scripts/clients
mkdir -p "$root/target/clients"
cd "$root/target/clients"

# A copy of the pins, made last, marks an install as complete and current.
install_node() {
    if ! cmp -s "$pins/package-lock.json" node_modules/installed.json; then
        cp "$pins/package.json" "$pins/package-lock.json" .
        npm ci --ignore-scripts --no-audit --no-fund
        cp package-lock.json node_modules/installed.json
    fi
    # Node looks for packages beside a script, so ours run through these links.
    ln -sf ../../scripts/bench/peers/*.mjs ../../tests/clients/drivers/*.mjs .
}

install_python() {
    if ! cmp -s "$pins/requirements.txt" venv/installed.txt; then
        python3 -m venv --clear venv
        venv/bin/pip install --quiet --requirement "$pins/requirements.txt"
        cp "$pins/requirements.txt" venv/installed.txt
    fi
}

install_rmcp() {
    cargo build --locked --manifest-path "$root/scripts/bench/Cargo.toml" \
        --target-dir cargo --package rmcp-client
}

(($#)) || set -- node python rmcp
for part; do
    case $part in
        node) install_node ;;
        python) install_python ;;
        rmcp) install_rmcp ;;
        *)
            echo "usage: $0 [node] [python] [rmcp]" >&2
            exit 2
            ;;
    esac
done
