#!/usr/bin/env bash
# Serves every executable in tools/, and notices when one is added or removed.
source "$(dirname "$0")/../../../shim/mcpserver_core.sh"

MCP_TOOLS_DIR=$(dirname "$0")/tools
run_mcp_cli "$@"
