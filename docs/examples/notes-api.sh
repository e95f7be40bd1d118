#!/usr/bin/env bash
# One file that is both a command-line client and an MCP server for an HTTP API of notes.
#
#   NOTES_URL=http://127.0.0.1:8080 ./notes-api.sh call get_note --id 7
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../../shim/mcpserver_core.sh"

# The router reports each request on stderr, which is not for the model to read.
MCP_TOOL_STDERR=log MCP_CALL_TIMEOUT=60

mcp_define_server '{"serverInfo": {"name": "notes", "version": "1.0.0"}}'

# The id becomes part of a path, so the schema keeps slashes and dots out of it.
by_id='{"type": "object", "required": ["id"], "additionalProperties": false,
    "properties": {"id": {"type": "string", "pattern": "^[A-Za-z0-9_-]+$", "description": "Which note"}}}'

mcp_define_tools '[
    {"name": "list_notes", "description": "List the notes", "annotations": {"readOnlyHint": true},
     "inputSchema": {"type": "object", "additionalProperties": false,
        "properties": {"search": {"type": "string", "description": "Only notes that hold this text"}}}},
    {"name": "get_note", "description": "Read a note", "annotations": {"readOnlyHint": true},
     "inputSchema": '"$by_id"'},
    {"name": "create_note", "description": "Write a new note",
     "inputSchema": {"type": "object", "required": ["title"], "additionalProperties": false,
        "properties": {"title": {"type": "string"}, "body": {"type": "string"}}}},
    {"name": "delete_note", "description": "Delete a note", "annotations": {"destructiveHint": true},
     "inputSchema": '"$by_id"'}]'

# http METHOD PATH [CURL_OPTION...]
http() {
    echo "$1 $2" >&2
    curl --silent --show-error --fail-with-body --request "$1" "${@:3}" "${NOTES_URL:?set it to the API}$2"
}

mcp_route_tool_call() {
    local id search
    mcp_args "$2" id search || return
    case $1 in
    list_notes) http GET /notes ${search:+--get --data-urlencode "search=$search"} ;;
    get_note) http GET "/notes/$id" ;;
    create_note) printf %s "$2" | http POST /notes --header 'Content-Type: application/json' --data-binary @- ;;
    delete_note) http DELETE "/notes/$id" ;;
    esac
}

run_mcp_cli "$@"
