# One small use of each feature that the peers have no like of.
# shellcheck shell=bash disable=SC2154

mcp_tool greet "Say hello" --read-only 'name Who to greet'
tool_greet() { printf 'Hello, %s' "$name"; }

mcp_tool confirm "Ask first"
tool_confirm() { mcp_confirm "Go on?" && echo confirmed; }

mcp_tool form "Ask for a note"
tool_form() { mcp_ask "What happened?" 'note Your words' && printf '%s' "$note"; }

mcp_tool task "Print a file in the background" --background 'file Which one'
tool_task() { cat "$file"; }

mcp_tool rows "Read a table" --read-only 'file Which one'
tool_rows() { mcp_rows id:integer request <"$file"; }

mcp_tool steps "Report progress" --read-only 'total:integer How many steps'
tool_steps() {
    for ((step = 1; step <= total; step++)); do mcp_progress "$step" "$total" Working; done
    echo "$total steps"
}

mcp_tool names "Name files" --read-only 'files:path[] Which ones'
tool_names() { printf '%s\n' "${files[@]##*/}"; }

mcp_tool attach "Attach a file" --read-only 'file Which one'
tool_attach() { echo attached && mcp_attach "$file"; }

mcp_tool confined "Print a file in a sandbox" --read-only 'file Which one'
tool_confined() { mcp_sandbox --read . -- cat "$file"; }

mcp_tool hang "Wait to be cancelled"
tool_hang() { sh -c 'echo $$ >sleep.pid; exec sleep 30'; }

mcp_resource log 'log:///{file}' "A log"
resource_log() { cat "$file"; }

mcp_prompt welcome "Welcome someone" 'name Who'
prompt_welcome() { printf 'Hello, %s' "$name"; }

mcp_complete() { grep -e "^$3" names.txt; }
