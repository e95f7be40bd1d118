#!/usr/bin/env bats
# Run with `bats server.bats`. Each test has a fresh database, and works the server by its command line.

setup() {
    export OPS_DIR=$BATS_TEST_TMPDIR/ops
    mkdir -p "$OPS_DIR/logs"
    db <"$BATS_TEST_DIRNAME/demo.sql"
}

db() { sqlite3 "$OPS_DIR/jobs.db" "$@"; }
# OPS_BASH chooses another Bash for the server.
ops() { "${OPS_BASH:-bash}" "$BATS_TEST_DIRNAME/server.sh" "$@"; }

# gives STATUS TEXT ARGUMENT...: the server exits with that status, and its output holds that text.
gives() {
    local got code=0
    got=$(ops "${@:3}" 2>&1) || code=$?
    echo "status $code: $got"
    [[ $code == "$1" && $got == *"$2"* ]]
}

@test "the declarations are sound" {
    ops check
}

@test "queues counts the jobs" {
    gives 0 '{"name":"reports","waiting":1,"running":1,"failed":1}' call queues
}

@test "find_jobs filters, and puts an error on one line" {
    gives 0 "[{\"id\":3,\"attempts\":1,\"error\":\"can't parse the address  at line 1\"}]" \
        call find_jobs --queue mail --error "can't"
    gives 0 '[{"id":1,"attempts":1}]' call find_jobs --queue mail --state 'done'
}

@test "SQL and dot-commands in an argument are only text" {
    local text before
    before=$(db .dump)
    for text in "' OR 1 OR '" "'; DROP TABLE jobs; --" "%" $'\';\n.shell touch '"$OPS_DIR/ran"$'\n'; do
        gives 0 '{"jobs":[]}' call find_jobs --queue "$text"
        gives 0 '{"jobs":[]}' call find_jobs --queue mail --error "$text"
        gives 0 "no failed jobs" call purge --queue "$text" --yes
        gives 1 "no such queue" call await_drain --queue "$text"
        run ops call find_jobs --queue mail --state "$text"
        [ "$status" -ne 0 ]
    done
    run ops call retry --id "2 OR 1"
    [ "$status" -ne 0 ]
    [ "$(db .dump)" = "$before" ]
    [ ! -e "$OPS_DIR/ran" ]
}

@test "retry takes only a failed job" {
    gives 0 "Job 2 is waiting." call retry --id 2
    gives 1 "no failed job 2" call retry --id 2
}

@test "purge deletes only the failed jobs of its queue" {
    gives 0 "Deleted 2 job(s)." call purge --queue mail --yes
    [ "$(db 'SELECT group_concat(id) FROM (SELECT id FROM jobs ORDER BY id)')" = 1,4,5,6 ]
}

@test "await_drain returns at once for an idle queue" {
    gives 0 "Drained, with 2 failed job(s)." call await_drain --queue mail
}

@test "search_logs reads the logs, and nothing that a link among them leads to" {
    echo "job 2: timeout" >"$OPS_DIR/logs/mail.log"
    run ops call search_logs --pattern 'time(out)?'
    [[ $output != *"exit status 126"* ]] || skip "this system has no sandbox"
    [ "$output" = "./mail.log:1:job 2: timeout" ]
    gives 0 "" call search_logs --pattern=--version
    echo "private" >"$OPS_DIR/notes"
    ln -s ../notes "$OPS_DIR/logs/link.log"
    run ops call search_logs --pattern private
    [[ $output == *link.log* && $output != *:1:private* ]]
}

@test "a missing database is an error, and is not created" {
    rm "$OPS_DIR/jobs.db"
    gives 1 "Set OPS_DIR" call queues
    [ ! -e "$OPS_DIR/jobs.db" ]
}

@test "the runbooks and the prompt can be read" {
    gives 0 "# Deploying the workers" read runbook:///deploy.md
    gives 0 "in the queue mail" prompt triage --queue mail
}
