# The tools that the peers serve too. Their versions are in src/site.rs.
# shellcheck shell=bash disable=SC2154

mcp_tool greet "Say hello" --read-only 'name Who to greet'
tool_greet() { printf 'Hello, %s' "$name"; }

mcp_tool show "Print a file" --read-only 'file Which one'
tool_show() { cat "$file"; }

mcp_tool count "Count a file's lines" --read-only 'file Which one'
tool_count() { mcp_json file="$file" lines:="$(wc -l <"$file")"; }

mcp_tool search "Find lines in a log" --read-only \
    'file:path                            Which log' \
    'fold:flag                            Ignore case' \
    'limit:integer=20 {"minimum": 1}      How many lines' \
    'order:oldest|newest=oldest           Which come first' \
    'query {"minLength": 1}               The text to find' \
    'ticket {"pattern": "^[A-Z]+-\\d+$"}  What this is for' \
    --returns 'ticket' --returns 'lines The matching lines'
tool_search() {
    local reverse=
    [[ $order == oldest ]] || reverse=-r
    lines=$(grep -F ${fold:+-i} -m "$limit" -e "$query" "$file" | sort -n $reverse)
    mcp_json ticket="$ticket" lines="$lines"
}
