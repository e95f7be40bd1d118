#!/usr/bin/env bash
# The images keep the shim on PATH, where `source` finds it.
# shellcheck source=/dev/null
source mcpserver_core.sh

mcp_tool system "Name the kernel and the processor"
tool_system() { uname -sm; }

run_mcp_server
