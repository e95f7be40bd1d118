# shellcheck shell=bash disable=SC1090
# The server that `self-test` tries. Its argument is the shim, and it runs in a folder of its own.

source "$1"

mcp_tool shout 'Reads and writes JSON around a program' 'text What to shout'
tool_shout() {
    local text
    mcp_args "$1" text
    mcp_json loud="$(printf %s "$text" | LC_ALL=C tr '[:lower:]' '[:upper:]')"
}

mcp_tool ask 'Asks a question'
tool_ask() { mcp_confirm 'Go on?' && echo confirmed; }

mcp_tool hold 'Makes files and two children, one in a process group of its own, and names those'
tool_hold() {
    : >"$MCP_CALL_TMPDIR/held"
    : >"$(mcp_state_dir)/held"
    sleep 60 &
    local first=$!
    set -m
    sleep 60 &
    mcp_progress 1 2 "$first $! $MCP_CALL_TMPDIR"
    wait
}

mcp_tool confine 'Reads and writes in the sandbox'
tool_confine() {
    echo open >open
    echo secret >secret
    mcp_sandbox --read open -- cat open
    if mcp_sandbox --read open -- cat secret 2>/dev/null; then echo 'it read a file that it was not given'; fi
    if mcp_sandbox --read open -- tee open </dev/null 2>/dev/null; then echo 'it wrote a file given for reading'; fi
}

run_mcp_server
