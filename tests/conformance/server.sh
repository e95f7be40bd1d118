#!/usr/bin/env bash
# The server that the official conformance suite expects, written with the public API alone.
# shellcheck disable=SC2154 # Parameters and answers arrive as variables.
# shellcheck source=shim/mcpserver_core.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../shim/mcpserver_core.sh"

mcp_define_server '{"serverInfo": {"name": "conformance", "version": "1.0.0"}, "capabilities": {"logging": {}}}'

# One pixel.
png() {
    base64 -d <<<'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=='
}

# No samples.
wav() { base64 -d <<<'UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQAAAAA='; }

# attach MIME [URI]: attaches stdin.
attach() {
    cat >"$MCP_CALL_TMPDIR/content"
    mcp_attach "$MCP_CALL_TMPDIR/content" "$@"
}

# form MESSAGE FIELD [TYPE]: prints the params of an elicitation with one required field.
form() {
    mcp_json message="$1" \
        requestedSchema:="{\"type\": \"object\", \"properties\": {\"$2\": {\"type\": \"${3-string}\"}}, \"required\": [\"$2\"]}"
}

# sample TEXT: prints the params of a sampling request.
sample() {
    mcp_json maxTokens:=100 messages:="[$(mcp_json role=user content:="$(mcp_json type=text text="$1")")]"
}

# ---- Content ----

mcp_tool test_simple_text "Returns text"
tool_test_simple_text() { echo "This is a simple text response for testing."; }

mcp_tool test_image_content "Returns an image"
tool_test_image_content() { png | attach image/png; }

mcp_tool test_audio_content "Returns audio"
tool_test_audio_content() { wav | attach audio/wav; }

mcp_tool test_embedded_resource "Returns a resource"
tool_test_embedded_resource() {
    printf 'This is an embedded resource content.' | attach text/plain test://embedded-resource
}

mcp_tool test_multiple_content_types "Returns text, an image and a resource"
tool_test_multiple_content_types() {
    echo "Multiple content types test:"
    png | attach image/png
    mcp_json test=data value:=123 | attach application/json test://mixed-content-resource
}

mcp_tool test_error_handling "Fails"
tool_test_error_handling() {
    echo "This tool intentionally returns an error for testing"
    return 1
}

# ---- Schemas and headers ----

# shellcheck disable=SC2016 # These are JSON Schema's keywords.
mcp_tool json_schema_2020_12_tool "Has the keywords of 2020-12" 'name? Who' 'phone? Their number' 'email? Their address' \
    --entry '{"inputSchema": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]}, "then": {"required": ["name"]}, "else": {"required": ["email"]},
        "additionalProperties": false}}'
tool_json_schema_2020_12_tool() { echo "Valid."; }

mcp_tool test_header_parameter "Has an argument that a header repeats" 'region {"x-mcp-header": "Region"} Where'
tool_test_header_parameter() { echo "In $region."; }

# ---- Notifications ----

mcp_tool test_tool_with_logging "Logs three messages"
tool_test_tool_with_logging() {
    mcp_notify info "Tool execution started"
    sleep 0.05
    mcp_notify info "Tool processing data"
    sleep 0.05
    mcp_notify info "Tool execution completed"
    echo "Logged."
}

mcp_tool test_logging_tool "Logs one message"
tool_test_logging_tool() {
    mcp_notify info "Only for a client that set a level"
    echo "Logged."
}

mcp_tool test_tool_with_progress "Reports progress"
tool_test_tool_with_progress() {
    for step in 0 50 100; do
        mcp_progress "$step" 100
        sleep 0.05
    done
    echo "Done."
}

# ---- Asking ----

mcp_tool test_sampling "Asks the model" 'prompt What to ask'
tool_test_sampling() {
    mcp_request answer sampling/createMessage "$(sample "$prompt")"
    mcp_args "$answer" text=/content/text
    echo "LLM response: $text"
}

mcp_tool test_elicitation "Asks the user" 'message What to show'
tool_test_elicitation() {
    mcp_ask "$message" 'username Your name' 'email Your address'
    echo "User response: $username, $email"
}

mcp_tool test_elicitation_sep1034_defaults "Shows a form with a default of each type"
tool_test_elicitation_sep1034_defaults() {
    mcp_ask "Check these" 'name="John Doe" Name' 'age:integer=30 Age' 'score:number=95.5 Score' \
        'status:active|inactive|pending=active Status' 'verified:boolean=true Verified'
    echo "Elicitation completed: $name, $age, $score, $status, $verified"
}

mcp_tool test_elicitation_sep1330_enums "Shows a form with each kind of choice"
tool_test_elicitation_sep1330_enums() {
    local plain='{"type": "string", "enum": ["option1", "option2", "option3"]}'
    local titled='[{"const": "value1", "title": "First"}, {"const": "value2", "title": "Second"}]'
    mcp_request answer elicitation/create '{"message": "Choose", "requestedSchema": {"type": "object", "properties": {
        "untitledSingle": '"$plain"',
        "titledSingle": {"type": "string", "oneOf": '"$titled"'},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": '"$plain"'},
        "titledMulti": {"type": "array", "items": {"anyOf": '"$titled"'}}}}}'
    echo "Elicitation completed: $answer"
}

mcp_tool test_missing_capability "Needs sampling"
tool_test_missing_capability() { mcp_request answer sampling/createMessage "$(sample Hello)"; }

mcp_tool test_streaming_elicitation "Reports progress, then asks"
tool_test_streaming_elicitation() {
    mcp_progress 1 2
    mcp_confirm "Go on?"
}

mcp_tool test_input_required_result_elicitation "Asks for a name"
tool_test_input_required_result_elicitation() {
    mcp_request user_name elicitation/create "$(form "What is your name?" name)"
    mcp_args "$user_name" name=/content/name
    echo "Hello, $name!"
}

mcp_tool test_input_required_result_sampling "Asks for a capital"
tool_test_input_required_result_sampling() {
    mcp_request capital_question sampling/createMessage "$(sample "What is the capital of France?")"
    mcp_args "$capital_question" text=/content/text
    echo "$text"
}

mcp_tool test_input_required_result_list_roots "Asks for the roots"
tool_test_input_required_result_list_roots() {
    mcp_request client_roots roots/list '{}'
    echo "Roots: $client_roots"
}

mcp_tool test_input_required_result_request_state "Goes on from where it asked"
tool_test_input_required_result_request_state() {
    mcp_request confirm elicitation/create "$(form "Please confirm" ok boolean)"
    echo state-ok
}

mcp_tool test_input_required_result_multiple_inputs "Asks three things at once"
tool_test_input_required_result_multiple_inputs() {
    mcp_request user_name elicitation/create "$(form "What is your name?" name)" \
        greeting sampling/createMessage "$(sample "Generate a greeting")" \
        client_roots roots/list '{}'
    echo "$user_name $greeting $client_roots"
}

mcp_tool test_input_required_result_multi_round "Asks twice"
tool_test_input_required_result_multi_round() {
    mcp_ask "Step 1: What is your name?" 'name Your name'
    mcp_ask "Step 2: What is your favorite color?" 'color Your color'
    echo "$name likes $color."
}

mcp_tool test_input_required_result_tampered_state "Asks for confirmation"
tool_test_input_required_result_tampered_state() {
    mcp_confirm "Go on?"
    echo "Confirmed."
}

mcp_tool test_input_required_result_capabilities "Asks only what the client supports"
tool_test_input_required_result_capabilities() {
    local requests=()
    if mcp_supports elicitation; then requests+=(user_name elicitation/create "$(form "What is your name?" name)"); fi
    if mcp_supports sampling; then requests+=(greeting sampling/createMessage "$(sample "Generate a greeting")"); fi
    if ((${#requests[@]})); then mcp_request "${requests[@]}"; fi
    echo "Done."
}

# ---- Tasks ----

needs_task='{"execution": {"taskSupport": "required"}}'

mcp_tool greet "Greets at once" 'name Whom to greet'
tool_greet() { echo "Hello, $name!"; }

mcp_tool slow_compute "Sleeps, then answers" --background 'seconds:number How long' 'label=job Its name'
tool_slow_compute() {
    sleep "$seconds"
    echo "Computed $label."
}

mcp_tool failing_job "Fails after a second" --background --entry "$needs_task"
tool_failing_job() {
    sleep 1
    echo "The job failed."
    return 1
}

mcp_tool protocol_error_job "Crashes" --background
tool_protocol_error_job() { kill -KILL "$BASHPID"; }

mcp_tool confirm_delete "Asks, and deletes nothing" --background 'filename=file What to ask about'
tool_confirm_delete() {
    mcp_request answer elicitation/create "$(form "Delete $filename?" confirm boolean)"
    echo "Answer: $answer"
}

mcp_tool multi_input "Asks two things at once" --background
tool_multi_input() {
    mcp_request first elicitation/create "$(form "What is your name?" name)" \
        second elicitation/create "$(form "Go on?" confirm boolean)"
    echo "Answers: $first $second"
}

mcp_tool test_tool_with_task "Asks for a name, as a task" --background --entry "$needs_task"
tool_test_tool_with_task() { tool_test_input_required_result_elicitation; }

# ---- Prompts ----

mcp_prompt test_simple_prompt "Has no arguments"
prompt_test_simple_prompt() { echo "This is a simple prompt for testing."; }

mcp_prompt test_prompt_with_arguments "Has two arguments" 'arg1 The first' 'arg2 The second'
prompt_test_prompt_with_arguments() { echo "Prompt with arguments: arg1='$arg1', arg2='$arg2'"; }

mcp_complete() { compgen -W 'paris park party test-one' -- "$3" || true; }

mcp_prompt test_prompt_with_embedded_resource "Embeds a resource" 'resourceUri Its URI'
prompt_test_prompt_with_embedded_resource() {
    printf 'Embedded resource content for testing.' | attach text/plain "$resourceUri"
    mcp_message user "Please process the embedded resource above."
}

mcp_prompt test_prompt_with_image "Holds an image"
prompt_test_prompt_with_image() {
    png | attach image/png
    mcp_message user "Please analyze the image above."
}

mcp_prompt test_input_required_result_prompt "Asks for context"
prompt_test_input_required_result_prompt() {
    mcp_request user_context elicitation/create "$(form "What context should the prompt use?" context)"
    mcp_args "$user_context" context=/content/context
    echo "Use this context: $context"
}

# ---- Resources ----

mcp_resource text test://static-text "Some text" --mime text/plain
resource_text() { printf 'This is the content of the static text resource.'; }

mcp_resource binary test://static-binary "An image" --mime image/png
resource_binary() { png; }

mcp_resource data 'test://template/{id}/data' "The data for an id" --mime application/json
resource_data() { mcp_json id="$id" templateTest:=true data="Data for ID: $id"; }

mcp_resource watched test://watched-resource "Something to subscribe to" --mime text/plain
resource_watched() { printf 'Unchanged.'; }

run_mcp_server "$@"
