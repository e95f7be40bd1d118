#!/usr/bin/env bash
# Sees real hosts connect to docs/examples/ops, set up by nothing but its `config HOST`.
#
#     scripts/check-hosts.sh [claude] [codex] [gemini]
#
# Run it by hand, on Linux, with Node.js 22 or later, npm, jq, ip and unshare. It installs the hosts into
# target/hosts, without their install scripts. Each runs in a throw-away HOME, with no login, and in
# namespaces of its own: it has no network but loopback, and no process outlives it.
# It builds the helper with cargo, unless MCP_CORE_BIN names one.
# shellcheck disable=SC2317,SC2329 # Each check_HOST is called by its name.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
server=$root/docs/examples/ops/server.sh
modules=$root/target/hosts/node_modules
pins='{"private": true, "dependencies": {
    "@anthropic-ai/claude-code": "2.1.358", "@openai/codex": "0.177.4", "@google/gemini-cli": "0.72.0"}}'

die() {
    echo "$0: $1" >&2
    exit 1
}

# The only way that a host is ever started.
isolated() {
    local user=()
    ((EUID == 0)) || user=(--map-root-user)
    env -i HOME="$home" TMPDIR="$home/tmp" PATH="$home/bin:$PATH" \
        setsid --wait timeout --signal=KILL 90 unshare "${user[@]}" --net --pid --fork --mount-proc --kill-child \
        sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

# Each check_HOST puts the set-up in place, and prints what the host says. Its status is the host's verdict.
check_claude() {
    "$server" config claude >.mcp.json
    # Stands for the user's approval of the project's servers.
    mkdir "$home/.claude"
    echo '{"enableAllProjectMcpServers": true}' >"$home/.claude/settings.json"
    jq -n '{projects: {(env.PWD): {hasTrustDialogAccepted: true}}}' >"$home/.claude.json"
    # The wrapper finds the native program, which an install script would have put in place.
    isolated node "$modules/@anthropic-ai/claude-code/cli-wrapper.cjs" mcp list </dev/null 2>&1 | tee "$home/said"
    grep -q '^ops: .* Connected' "$home/said"
}

check_codex() {
    mkdir "$home/.codex"
    "$server" config codex >"$home/.codex/config.toml"
    # `codex mcp list` starts no server, so ask the app server, and hold its input open until it answers.
    : >"$home/said"
    # shellcheck disable=SC2094 # The writer waits for the reader's output.
    {
        echo '{"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "check-hosts", "version": "1"}}}'
        echo '{"method": "initialized"}'
        echo '{"id": 2, "method": "mcpServerStatus/list", "params": {}}'
        for _ in {1..60}; do
            grep -q '"id":2[,}]' "$home/said" || sleep 1
        done
    } | isolated "$modules/.bin/codex" app-server | tee "$home/said"
    jq -es 'any(.[] | select(.id == 2) | .result.data[]; .name == "ops" and .tools.find_jobs)' "$home/said"
}

check_gemini() {
    mkdir "$home/.gemini"
    "$server" config gemini >"$home/.gemini/settings.json"
    # Stands for the user's trust in the folder.
    jq -n '{(env.PWD): "TRUST_FOLDER"}' >"$home/.gemini/trustedFolders.json"
    isolated "$modules/.bin/gemini" mcp list </dev/null 2>&1 | tee "$home/said"
    grep -q 'ops: .* Connected' "$home/said"
}

(($#)) || set -- claude codex gemini
for host; do
    declare -F "check_$host" >/dev/null || die "unknown host $host"
done
for program in node npm jq ip unshare; do
    command -v "$program" >/dev/null || die "needs $program"
done
node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' || die "needs Node.js 22 or later"

# A copy of the pins, made last, marks an install as complete and current.
if ! cmp -s - "$modules/installed.json" <<<"$pins"; then
    mkdir -p "$root/target/hosts"
    echo "$pins" >"$root/target/hosts/package.json"
    npm install --prefix "$root/target/hosts" --ignore-scripts --no-audit --no-fund
    echo "$pins" >"$modules/installed.json"
fi
if [[ -z ${MCP_CORE_BIN-} ]]; then
    cargo build --quiet --manifest-path "$root/Cargo.toml" --target-dir "$root/target"
    MCP_CORE_BIN=$root/target/debug/mcpserver_core
fi
MCP_CORE_BIN=$(readlink -f "$MCP_CORE_BIN")
export MCP_CORE_BIN

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0
for host; do
    home=$work/$host
    mkdir -p "$home"/{bin,tmp,project}
    cd "$home/project"
    isolated true || die "cannot make the namespaces, so no host is started"
    # Hosts pass on PATH and little else. This bash adds two settings, so that the set-up stays as it was printed.
    printf '#!%s\nMCP_CORE_BIN=%q MCP_TRACE_FILE=%q exec %q "$@"\n' \
        "$BASH" "$MCP_CORE_BIN" "$home/trace" "$BASH" >"$home/bin/bash"
    chmod +x "$home/bin/bash"

    if "check_$host" >"$home/log" 2>&1 && [[ -s $home/trace ]]; then
        jq -rs --arg host "$host" --argjson pins "$pins" '
            ($pins.dependencies | to_entries[] | select(.key | contains($host)) | "\(.key) \(.value)") as $name
            | map(.message | objects)
            | (map(.result.protocolVersion // .params._meta["io.modelcontextprotocol/protocolVersion"] // empty)
                | last) as $revision
            | "\($name): connected in \($revision) (\(map(.method // empty) | unique | join(", ")))"' "$home/trace"
    else
        echo "$host: did not connect"
        cat "$home/log" "$home/trace" >&2 || true
        status=1
    fi
done
exit "$status"
