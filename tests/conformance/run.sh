#!/usr/bin/env bash
# Serves a stdio server through the gateway, and saves the suite's results in ./results.
#
# Usage: unshare --net --pid --fork --mount-proc --kill-child run.sh INSTALL_FOLDER SERVER_COMMAND REVISION [SCENARIO...]
# Named scenarios go through bridge.mjs instead.
# The gateway has no login and listens on every interface, hence the network namespace.
# The pid namespace ends it, and its servers, when this script ends.
set -euo pipefail
installed=$1 server=$2 revision=$3
port=8000
shift 3

if (($$ != 1)) || [[ -n $(ip -oneline link show up) ]]; then
    echo "$0: needs new network and pid namespaces" >&2
    exit 2
fi
ip link set lo up

if (($#)); then
    "$installed/node" "$(dirname "$0")/bridge.mjs" "$server" "$port" >log 2>&1 &
else
    "$installed/node" "$installed/node_modules/supergateway/dist/index.js" \
        --stdio "$server" --outputTransport streamableHttp --stateful --port "$port" \
        < <(sleep 600) >log 2>&1 & # It stops at the end of its input.
fi

until grep -qs 'Listening on port' log; do
    if ((SECONDS > 60)) || ! kill -0 $!; then
        echo "$0: the HTTP front did not start" >&2
        exit 2
    fi
    sleep 0.1
done

# Status 1 means that a check failed, which the caller judges from the results.
suite() {
    "$installed/node" "$installed/node_modules/@modelcontextprotocol/conformance/dist/index.js" server \
        --url "http://127.0.0.1:$port/mcp" --output-dir results "$@" || (($? == 1))
}

(($#)) || suite --requirements "$revision"
for scenario; do suite --scenario "$scenario"; done
