# Tools that a tools.json declares, and that read their own JSON.
# shellcheck shell=bash

# As existing servers write `search` of tools.sh. The peers run this very function.
tool_search_jq() {
    local file fold limit order query ticket
    file=$(jq -r .file <<<"$1")
    fold=$(jq -r '.fold // empty' <<<"$1")
    limit=$(jq -r '.limit // 20' <<<"$1")
    order=$(jq -r '.order // "oldest"' <<<"$1")
    query=$(jq -r .query <<<"$1")
    ticket=$(jq -r .ticket <<<"$1")
    report
}

tool_search_args() {
    local file fold limit order query ticket
    mcp_args "$1" file fold:flag limit:int order query ticket || return
    report
}

report() {
    local reverse=
    [[ $order == oldest ]] || reverse=-r
    echo "$ticket"
    grep -F ${fold:+-i} -m "$limit" -e "$query" "$file" | sort -n $reverse
}

tool_weigh() { echo "${#1}"; }

tool_import() { echo imported; }
