#!/usr/bin/env bash
# Lets a model look after a job queue: $OPS_DIR/jobs.db (see demo.sql) and $OPS_DIR/logs. Needs sqlite3, and no jq.
# shellcheck disable=SC2154 # mcp_tool and mcp_prompt set each parameter's variable.
HERE=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=SCRIPTDIR/../../../shim/mcpserver_core.sh
source "$HERE/../../../shim/mcpserver_core.sh"

OPS_DIR=${OPS_DIR:-$HOME/ops}
[[ $OPS_DIR == /* ]] || OPS_DIR=$PWD/$OPS_DIR
MCP_MAX_PARALLEL=4 MCP_CALL_TIMEOUT=30 MCP_MAX_OUTPUT_BYTES=200000
mcp_define_server '{"serverInfo": {"name": "ops", "version": "1.0.0"},
    "instructions": "Operates the job queue. Read the runbooks before you change anything."}'

# Runs SQL and prints tab-separated rows. Only an integer or an enum may go into it without `literal`.
sql() {
    [[ -f $OPS_DIR/jobs.db ]] || { echo "There is no $OPS_DIR/jobs.db. Set OPS_DIR." >&2 && return 1; }
    sqlite3 -batch -bail -init /dev/null -tabs -cmd '.timeout 5000' "$OPS_DIR/jobs.db" <<<"$1"
}
# Any text as an SQL value. In hex it can neither close a quote nor start a line with a dot-command.
literal() { echo "CAST(x'$(printf %s "$1" | od -An -v -tx1 | tr -d ' \n')' AS TEXT)"; }
# A column as mcp_rows needs it: with no tab or line break. It is cut at 500 characters.
cell() { echo "replace(replace(replace(substr($1, 1, 500), char(9), ' '), char(10), ' '), char(13), ' ')"; }

mcp_tool queues "How many jobs are waiting, running and failed in each queue" --read-only \
    --returns 'queues:object[]  Each has name, waiting, running and failed'
tool_queues() {
    rows=$(sql "SELECT $(cell queue), sum(state = 'waiting'), sum(state = 'running'), sum(state = 'failed')
        FROM jobs GROUP BY queue ORDER BY queue" | mcp_rows name waiting:integer running:integer failed:integer)
    mcp_json queues:="$rows"
}

mcp_tool find_jobs "The jobs of a queue, newest first" --read-only \
    'queue                                            Which queue' \
    'state:waiting|running|failed|done=failed         In which state' \
    'error?                                           Only those whose error holds this text' \
    'limit:integer=20 {"minimum": 1, "maximum": 100}  How many' \
    --returns 'jobs:object[]  Each has id, attempts and any error'
tool_find_jobs() {
    rows=$(sql "SELECT id, attempts, $(cell error) FROM jobs WHERE queue = $(literal "$queue") AND state = '$state'
        ${error:+AND instr(error, $(literal "$error"))} ORDER BY id DESC LIMIT $limit" |
        mcp_rows id:integer attempts:integer 'error?')
    mcp_json jobs:="$rows"
}

mcp_tool retry "Put a failed job back in its queue" 'id:integer Which job'
tool_retry() {
    count=$(sql "UPDATE jobs SET state = 'waiting', error = NULL WHERE id = $id AND state = 'failed'; SELECT changes()")
    [[ $count == 1 ]] || { echo "There is no failed job $id." && return 1; }
    echo "Job $id is waiting."
}

mcp_tool purge "Delete the failed jobs of a queue, once the user agrees" --destructive 'queue Which queue'
tool_purge() {
    ids=$(sql "SELECT group_concat(id) FROM jobs WHERE queue = $(literal "$queue") AND state = 'failed'")
    [[ $ids ]] || { echo "That queue has no failed jobs." && return; }
    count=$(sql "SELECT count(*) FROM jobs WHERE id IN ($ids)")
    mcp_confirm "Delete $count failed job(s) from $queue for good?" || return
    # Work went on while the question was open: spare a job that has failed, or been retried, since.
    sql "DELETE FROM jobs WHERE id IN ($ids) AND state = 'failed'; SELECT 'Deleted ' || changes() || ' job(s).'"
}

mcp_tool await_drain "Wait, for up to an hour, until a queue has no waiting or running job" \
    --read-only --background --timeout 3600 'queue Which queue'
tool_await_drain() {
    local mine looks=0
    mine="FROM jobs WHERE queue = $(literal "$queue")"
    count=$(sql "SELECT count(*) $mine")
    [[ $count != 0 ]] || { echo "There is no such queue." && return 1; }
    while :; do
        count=$(sql "SELECT count(*) $mine AND state IN ('waiting', 'running')")
        [[ $count != 0 ]] || break
        mcp_progress $((++looks)) "" "$count left"
        sleep 1
    done
    sql "SELECT 'Drained, with ' || count(*) || ' failed job(s).' $mine AND state = 'failed'"
}

mcp_tool search_logs "The last 100 lines of the workers' logs that match" --read-only \
    'pattern  An extended regular expression'
tool_search_logs() {
    cd "$OPS_DIR/logs"
    # The sandbox keeps grep from the database and the home folder, even by a link among the logs.
    { mcp_sandbox --read . -- grep -RIEn -e "$pattern" . || (($? == 1)); } | tail -n 100
}

mcp_resource runbooks 'runbook:///{+path}' "What to do when a queue misbehaves" --file "$HERE/runbooks"

mcp_prompt triage "Find out why a queue's jobs fail" 'queue Which queue'
prompt_triage() {
    echo "Find out why jobs fail in the queue $queue. Follow this runbook, and tell me before you change anything."
    mcp_attach "$HERE/runbooks/failed-jobs.md" text/markdown runbook:///failed-jobs.md
}

run_mcp_cli "$@"
