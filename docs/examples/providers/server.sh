#!/usr/bin/env bash
# Serves every executable in tools/, and notices when one is added or removed.
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
source "$here/../../../shim/mcpserver_core.sh"

MCP_TOOLS_DIR=$here/tools
run_mcp_cli "$@"
