#!/usr/bin/env bash
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../shim/mcpserver_core.sh"

mcp_tool greet "Say hello" --read-only 'name Who to greet'
tool_greet() { echo "Hello, $name"; }

run_mcp_cli "$@"
