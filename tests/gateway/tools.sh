# shellcheck shell=bash disable=SC2154 # Parameters arrive as variables.
# The server behind the gateway. Its tools and the tests signal each other through files.

mcp_define_server '{"serverInfo": {"name": "team", "version": "1"}, "capabilities": {"logging": {}}}'
export MCP_MAX_PARALLEL=8

# wait_at GATE
wait_at() {
    local tries
    sh -c 'echo "$PPID"' >"$1.reached"
    for ((tries = 0; tries < 9000; tries++)); do
        [[ ! -e $1.open ]] || return 0
        sleep 0.01
    done
    return 1
}

mcp_tool echo "Returns its text" --read-only 'text What to say'
tool_echo() { printf '%s' "$text"; }

mcp_tool raw "Returns its arguments as JSON" --read-only 'value:object Anything'
tool_raw() { printf '%s' "$1"; }

mcp_tool who "Names the caller and the server's process" --read-only
tool_who() { echo "${MCP_CALLER-nobody} $$"; }

mcp_tool run "Runs a test's own script" 'script The script'
tool_run() { eval "$script"; }

mcp_tool login "Keeps a secret for as long as this server runs, or tells it" 'secret? The new one'
tool_login() {
    if [[ -n $secret ]]; then echo "$secret" >"login.$$"; fi
    cat "login.$$" 2>/dev/null || echo "logged out"
}

mcp_tool wait "Waits at a gate in silence" --read-only 'gate Its name'
tool_wait() { wait_at "$gate" && echo "passed $gate" | tee "$gate.passed"; }
tool_wait_cancel() { echo ran >cancel-hook; }

mcp_tool talk "Logs and reports progress, on both sides of a gate" --read-only 'gate Its name'
tool_talk() {
    mcp_notify info "before $gate"
    wait_at "$gate"
    mcp_notify info "after $gate"
    mcp_progress 1 2 "$gate"
    wait_at "$gate-end"
    echo "passed $gate"
}

mcp_tool ask "Asks for confirmation" --read-only 'text The question' 'gate? Where to wait first'
tool_ask() {
    if [[ -n $gate ]]; then wait_at "$gate"; fi
    mcp_confirm "$text" || return
    echo "confirmed $text" | tee confirmed
}

mcp_tool job "Waits at a gate, as a task" --background 'gate Its name'
tool_job() {
    wait_at "$gate"
    mcp_progress 1 2 "$gate"
    wait_at "$gate-end"
    echo "finished $gate"
}

mcp_tool quick "Ends at once, as a task" --background
tool_quick() { echo "done"; }

mcp_tool big "Returns a megabyte for each unit" --read-only 'size:integer How many'
tool_big() { head -c "${size}000000" /dev/zero | tr '\0' x; }

mcp_tool record "Notes its start and its end" --read-only 'text The note'
tool_record() {
    echo "start $text" >>records
    mcp_notify info "$text"
    sleep 0.02
    echo "end $text" >>records
    echo "${MCP_CALLER-nobody} $text"
}

mcp_tool route "Has arguments that headers repeat" --read-only \
    'region? {"x-mcp-header": "Region"} Where' \
    'count:integer? {"x-mcp-header": "Count"} How many' \
    'dry:boolean? {"x-mcp-header": "Dry"} Whether to pretend' \
    'owner:object? {"properties": {"id": {"type": "string", "x-mcp-header": "owner_id"}}} Whose'
tool_route() { echo routed; }

mcp_resource note 'note://one' "A note"
resource_note() { echo "A note"; }

mcp_tool change "Announces that the note has changed" --read-only
tool_change() { mcp_resource_changed note://one; }
