#!/usr/bin/env bash
# Lets a model read the git repository that the server starts in. Needs no jq.
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../shim/mcpserver_core.sh"

MCP_MAX_PARALLEL=4 MCP_CALL_TIMEOUT=30 MCP_MAX_OUTPUT_BYTES=100000
mcp_define_server '{"serverInfo": {"name": "git", "version": "1.0.0"},
    "instructions": "Read-only access to the git repository of the current project."}'

mcp_tool history "Recent commits, newest first" --read-only \
    'author?                          Only commits by this author' \
    'limit:integer=20 {"minimum": 1}  How many' \
    'format:oneline|full=oneline      How much detail' \
    'paths:path[]?                    Only commits that touch these files'
tool_history() { git log ${author:+--author="$author"} -n "$limit" --format="$format" -- "${paths[@]}"; }

mcp_tool diff "What has changed since a revision" --read-only \
    'since:operand=HEAD  The revision to compare with' \
    'summary:flag        Only count the changed lines' \
    'paths:path[]?       Only these files'
tool_diff() { git diff --no-ext-diff ${summary:+--stat} "$since" -- "${paths[@]}"; }

mcp_tool status "The current branch and the changed files" --read-only --output '{
    "type": "object", "required": ["branch", "clean", "changed"],
    "properties": {"branch": {"type": "string"}, "clean": {"type": "boolean"},
                   "changed": {"type": "array", "items": {"type": "string"}}}}'
tool_status() {
    local entry changed=() clean=true
    git status --porcelain --no-renames -z >"$MCP_CALL_TMPDIR/status"
    while IFS= read -r -d '' entry; do
        changed+=("${entry:3}") clean=false
    done <"$MCP_CALL_TMPDIR/status"
    mcp_json branch="$(git branch --show-current)" clean:="$clean" changed@=changed
}

mcp_tool file "A file as it was at a revision; an image comes as an image" --read-only \
    'path:operand           From the top of the repository' \
    'revision:operand=HEAD  The commit, branch or tag'
tool_file() {
    local copy=$MCP_CALL_TMPDIR/${path##*/}
    git cat-file blob "$revision:$path" >"$copy"
    case $path in
    *.png | *.jpg | *.jpeg | *.gif | *.webp) mcp_attach "$copy" ;;
    *) cat "$copy" ;;
    esac
}

# A tool can also bring its own JSON Schema, and read its arguments with mcp_args.
mcp_define_tools '[{
    "name": "search", "description": "Search the files of every local branch",
    "annotations": {"readOnlyHint": true}, "_meta": {"mcpserver/timeout": 120},
    "inputSchema": {"type": "object", "required": ["text"], "additionalProperties": false,
        "properties": {
            "text": {"type": "string", "minLength": 1, "description": "The exact text to find"},
            "ignore-case": {"type": "boolean"}}}}]'
tool_search() {
    local text any_case branch branches=() searched=0
    mcp_args "$1" text any_case:flag=/ignore-case || return
    git for-each-ref --format='%(refname)' refs/heads >"$MCP_CALL_TMPDIR/branches" || return
    while read -r branch; do branches+=("$branch"); done <"$MCP_CALL_TMPDIR/branches"
    while ((searched < ${#branches[@]})); do
        branch=${branches[searched++]}
        # Status 1 only means that nothing matched.
        git grep -nIF ${any_case:+-i} -e "$text" "$branch" -- || (($? == 1)) || return
        mcp_progress "$searched" "${#branches[@]}" "${branch#refs/heads/}"
    done
}

run_mcp_cli "$@"
