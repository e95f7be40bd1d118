#!/usr/bin/env bash
# Written for bash-mcp-sdk: strict mode, exported settings, jq, and nothing that we add.
set -euo pipefail

PLUGIN_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export MCP_CONFIG_FILE=$PLUGIN_DIR/config.json
export MCP_TOOLS_LIST_FILE=$PLUGIN_DIR/tools.json
export MCP_LOG_FILE=$PLUGIN_DIR/server.log

# shellcheck source=/dev/null
source "$PLUGIN_DIR/mcpserver_core.sh"

tool_shout() {
    local phrase
    phrase=$(jq -r '.phrase | ascii_upcase' <<<"$1")
    log INFO "Shouting $phrase"
    printf '%s!\n' "$phrase"
}

tool_doze() {
    # Before the pid is told: an older Bash that is cancelled amid a here-string leaves its file.
    local seconds
    seconds=$(jq -r .seconds <<<"$1")
    sleep "$seconds" &
    echo "$!" >sleep.pid
    wait
}

run_mcp_server
