#!/usr/bin/env bash
# A server in bash-mcp-sdk's style: two JSON files, and a function for each tool.
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
MCP_TOOLS_LIST_FILE=$here/tools.json
MCP_CONFIG_FILE=$here/config.json
source "$here/../../../shim/mcpserver_core.sh"

tool_count_lines() {
    local path lines
    mcp_args "$1" path || return
    lines=$(wc -l <"$path") || return
    echo "$((lines))"
}

run_mcp_cli "$@"
