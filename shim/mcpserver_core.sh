#!/usr/bin/env bash
# mcpserver_core: serves Bash functions as Model Context Protocol tools.
# Source this file, define tool_<name> functions, and call run_mcp_server.
# MIT licence; copyright the mcpserver_core authors.
#
# This file forks the shell and runs functions. The helper, built from
# mcpserver_core.rs, decides everything else and sends its orders as Bash code.
# We share the author's shell: so private names start with _mcp_, builtins are
# called through `builtin`, and nothing here needs more than Bash 3.2.

# Code from the helper sets and reads variables, and calls functions, out of ShellCheck's sight.
# shellcheck disable=SC2034,SC2154,SC2317

case ${BASH_VERSION-}:${OSTYPE-}:${SHELLOPTS-} in
:* | [12].* | 3.[01].* | *:cygwin* | *:msys* | [34].*posix* | 5.0*posix*)
    echo 'bash-mcp-sdk: mcpserver_core needs Bash 3.2 or later, not run as sh, on Linux, WSL or macOS' >&2
    return 1
    ;;
esac

builtin set -euo pipefail

_mcp_version=0.1.0
_mcp_bash=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))
_mcp_shim=${BASH_SOURCE[0]}
[[ $_mcp_shim == /* ]] || _mcp_shim=$PWD/$_mcp_shim

MCP_TOOLS_LIST_FILE=${MCP_TOOLS_LIST_FILE:-tools.json}
MCP_CONFIG_FILE=${MCP_CONFIG_FILE:-config.json}
MCP_LOG_FILE=${MCP_LOG_FILE:-/dev/null}
MCP_EXTRA_LOG_FILE=${MCP_EXTRA_LOG_FILE:-}
MCP_LOG_STDERR=${MCP_LOG_STDERR:-0}

# ---- Serving ----

run_mcp_server() { _mcp_run serve; }

run_mcp_cli() {
    if [[ $# == 0 && ! -t 0 || $# == 1 && $1 == serve ]]; then
        _mcp_run serve
    else
        _mcp_run cli "$@"
    fi
}

# ---- Declaring tools in the script ----

mcp_tool() { _mcp_declare "$@"; }
mcp_define_tools() { _mcp_declare "$@"; }
mcp_define_server() { _mcp_declare "$@"; }

_mcp_declare() {
    _mcp_declarations+=("${FUNCNAME[1]}" "${BASH_SOURCE[2]-$0}:${BASH_LINENO[1]}" "$#" "$@")
}

# ---- One message, with or without a server ----

process_request() { (_mcp_run request "${1-}"); }
handle_initialize() { (_mcp_run initialize "$@"); }
handle_tools_list() { (_mcp_run tools/list "${1-}"); }
handle_tools_call() { (_mcp_run tools/call "$@"); }
validate_tool_arguments() { (_mcp_run validate "$@"); }

create_response() { _mcp_ask create_response "$@"; }
create_error_response() { _mcp_ask create_error_response "$@"; }

# The engine has neither our directory nor our descriptors, so these two start a helper.
read_json_file() { _mcp_ticket='' _mcp_ask read_json_file "$@"; }
mcp_attach() { _mcp_ticket='' _mcp_ask mcp_attach "${_mcp_root-}" "$@"; }

# ---- Inside a tool ----

# mcp_args JSON SPEC...
# For one use, a job may replace this with the answer. The helper knows this body by heart.
mcp_args() { _mcp_ask mcp_args "$BASH_VERSION" "$@"; }

# mcp_json FIELD...
# The items of each array that a field names go after the fields. _mcp_ends marks where.
mcp_json() {
    builtin local IFS=' ' _mcp_ends="$#" _mcp_field
    for _mcp_field; do
        [[ $_mcp_field == *@=* && ${_mcp_field%%=*} == *@ ]] || builtin continue
        _mcp_field=${_mcp_field#*=}
        [[ $_mcp_field == [[:alpha:]_]* && $_mcp_field != *[![:alnum:]_]* ]] || builtin break
        builtin eval "builtin set -- \"\$@\" \${${_mcp_field}[@]+\"\${${_mcp_field}[@]}\"}"
        _mcp_ends+=" $#"
    done
    # Under `set -a`, a long value would make the environment too large for any program.
    _mcp_field=
    _mcp_ask mcp_json "$_mcp_ends" "$@"
}

# mcp_progress DONE [TOTAL [MESSAGE]]
mcp_progress() {
    if [[ -n ${_mcp_wants_progress-} ]]; then
        _mcp_notify "progress ${1-}"$'\t'"${2-}"$'\t'"${3-}"
    fi
}

# ---- Logging ----

# log LEVEL MESSAGE
log() { _mcp_log "$@"; }

_mcp_log() {
    [[ ${MCP_LOG_FILE:-/dev/null} != /dev/null || -n ${MCP_EXTRA_LOG_FILE-} ||
        ${MCP_LOG_STDERR-} == 1 ]] || builtin return 0
    builtin local _mcp_line _mcp_file _mcp_time
    if ((_mcp_bash >= 402)); then
        builtin printf -v _mcp_time '%(%Y-%m-%d %H:%M:%S)T' -1
    else
        _mcp_time=$(builtin command -p date '+%Y-%m-%d %H:%M:%S') || _mcp_time=
    fi
    _mcp_line="[$_mcp_time] "
    _mcp_append_escaped "[${1-}] ${2-}"
    for _mcp_file in "${MCP_LOG_FILE-}" "${MCP_EXTRA_LOG_FILE-}"; do
        case $_mcp_file in
        '') ;;
        /dev/stderr | /dev/stdout | /dev/fd/2) _mcp_tell "$_mcp_line" ;;
        *) builtin printf '%s\n' "$_mcp_line" 2>/dev/null >>"$_mcp_file" ||
            { _mcp_drop_unwritten; _mcp_tell "mcp: cannot write log file $_mcp_file"; } ;;
        esac
    done
    [[ ${MCP_LOG_STDERR-} != 1 ]] || _mcp_tell "$_mcp_line"
}

# Bash's own replacement takes quadratic time, so a long text goes in halves.
_mcp_append_escaped() {
    if [[ ${#1} -gt 200 && $1 == *[$'\n\r']* ]]; then
        _mcp_append_escaped "${1:0:${#1}/2}"
        _mcp_append_escaped "${1:${#1}/2}"
    elif [[ ${#1} -gt 200 ]]; then
        _mcp_line+=$1
    else
        builtin set -- "${1//$'\n'/\\n}"
        _mcp_line+=${1//$'\r'/\\r}
    fi
}

# Writes a line to the server's stderr, which inside a call is not descriptor 2.
_mcp_tell() {
    if [[ -n ${_mcp_root-} ]]; then
        _mcp_notify "log $1"
    else
        builtin printf '%s\n' "$1" >&2 2>/dev/null || _mcp_drop_unwritten
    fi
}

# macOS keeps the text of a failed write, and adds it to the next, wherever that goes. That
# includes what `2>&-` silences, which we use where a redirection must not fail, as under `set -r`.
# The second printf is for its usage message.
_mcp_drop_unwritten() { { builtin printf '\n'; builtin printf; } >/dev/null 2>&1 || builtin true; }

# _configure_extra_log_file [PATH]
_configure_extra_log_file() {
    builtin local _mcp_file="${1-}"
    [[ -n $_mcp_file ]] || builtin return 0
    [[ $_mcp_file == /* ]] || _mcp_file=${PROJECT_ROOT:-$PWD}/$_mcp_file
    if [[ -d ${_mcp_file%/*}/ ]]; then
        builtin export MCP_EXTRA_LOG_FILE="$_mcp_file"
        _mcp_log INFO "Extra log file configured: $_mcp_file"
    else
        _mcp_log WARN "log_file parent directory does not exist: ${_mcp_file%/*} — extra log file disabled"
    fi
}

# ---- Talking to the helper ----

# A notice must be one write that no other can split (512 bytes on macOS), or text could pass for one.
# A process that has outlived its call says nothing: the lane has moved on.
_mcp_notify() {
    if [[ ! -d ${_mcp_root-} ]]; then
        builtin return 0
    elif [[ ${#1} -lt 120 && $1 != *$'\n'* ]]; then
        builtin printf '%s\0' "$1" >&"$_mcp_notices" || builtin true
    else
        _mcp_ask notice "$1" || builtin true
    fi
}

# _mcp_ask FUNCTION ARGUMENT...
# Inside a call the running engine answers, with no new process. The ticket keeps the
# call's subshells from talking at once. The answer is code that sets _mcp_status.
_mcp_ask() {
    builtin local _mcp_code _mcp_patience=-r _mcp_status='' _mcp_out='' _mcp_error='' _mcp_failure=''
    # A real timeout has Bash catch signals, which costs the call its early answer.
    if [[ -n ${_mcp_ticket-} && -d $_mcp_root ]] && { builtin read -t 0 -u "$_mcp_ticket" || _mcp_patience=-t1; } &&
        builtin read -r -d '' "$_mcp_patience" -u "$_mcp_ticket" _mcp_code; then
        _mcp_question "$@" >&"$_mcp_questions"
        IFS='' builtin read -r -d '' -u "$_mcp_answers" "$_mcp_exactly" 5 _mcp_code &&
            IFS='' builtin read -r -d '' -u "$_mcp_answers" "$_mcp_exactly" "$_mcp_code" _mcp_code &&
            builtin eval "$_mcp_code" && builtin printf '\0' >&"$_mcp_ticket"
    fi
    [[ $_mcp_status$_mcp_out == 0 ]] || _mcp_conclude "$@"
}

# All that a silent success does not need. Bash copies a function each time that it is called.
_mcp_conclude() {
    if [[ -z $_mcp_status ]]; then
        _mcp_ticket=
        _mcp_find_helper || builtin return 127
        _mcp_code=$(_mcp_question "$@" | "$_mcp_helper" ask "$_mcp_version") ||
            _mcp_refuse_helper || builtin return 127
        builtin eval "$_mcp_code"
    fi
    [[ -z $_mcp_failure ]] || _mcp_log ERROR "$_mcp_failure"
    [[ -z $_mcp_error ]] || builtin printf '%s\n' "$_mcp_error" >&2
    [[ -z $_mcp_out ]] || builtin printf '%s\n' "$_mcp_out" || builtin return
    builtin return "${_mcp_status:-127}"
}

# The last field shows the attributes of the variables that mcp_args is to assign.
_mcp_question() {
    builtin printf '%s\0' "$(($# + 1))" "$@"
    if [[ $1 == mcp_args && $# -gt 3 ]]; then
        builtin shift 3
        # One by one, since Bash 3.2 joins "${@%%...}" into one word under some values of IFS.
        for _mcp_code; do builtin declare -p -- "${_mcp_code%%[:=]*}" || _mcp_drop_unwritten; done 2>&-
    fi
    builtin printf '\0'
}

# ---- The engine: the helper, and the shell that forks lanes for it ----

# _mcp_run MODE OPERAND...
# Never called under if, && or ||, which would disable a tool's own `set -e`.
_mcp_run() {
    builtin local _mcp_flags="$-" _mcp_mode="$1"
    builtin shift
    builtin set +aemx
    builtin local _mcp_result='' _mcp_signal='' _mcp_pid='' _mcp_self='' _mcp_prefix='' _mcp_handler=''
    builtin local _mcp_lifeline _mcp_control _mcp_client _mcp_order _mcp_path
    builtin local -a _mcp_fds
    if _mcp_find_helper && _mcp_find_descriptors 8; then
        case $_mcp_mode in serve | cli) _mcp_release_stdout ;; esac
        _mcp_start_helper
        _mcp_follow "$@"
        _mcp_finish
    fi
    # The other modes end their subshell here, and under `set -e` an older Bash would lose the status.
    [[ $_mcp_mode != serve && $_mcp_mode != cli || -z ${_mcp_flags//[!aemx]/} ]] || builtin set "-${_mcp_flags//[!aemx]/}"
    builtin return "${_mcp_result:-127}"
}

_mcp_start_helper() {
    _mcp_lifeline=${_mcp_fds[0]} _mcp_control=${_mcp_fds[1]} _mcp_client=${_mcp_fds[2]}
    _mcp_redirect "$_mcp_client>&1"
    builtin trap '_mcp_on_signal INT' INT
    builtin trap '_mcp_on_signal TERM' TERM
    builtin trap '_mcp_on_signal HUP' HUP
    builtin trap '_mcp_on_signal PIPE' PIPE
    _mcp_keep_lifeline <(
        builtin trap - ERR
        # A nested engine's stderr would join the outer tool's result.
        if [[ -n ${_mcp_root-} ]]; then
            _mcp_redirect "2>/dev/null ${_mcp_stderr:+2>&$_mcp_stderr}"
        fi
        builtin exec "$_mcp_helper" engine "$_mcp_version" "$_mcp_client" "${TMPDIR:-/tmp}"
    )
    _mcp_redirect "$_mcp_client>&-"
}

# Leaves the pipe at one descriptor only, which lanes can then close.
_mcp_keep_lifeline() {
    if [[ $1 == /dev/fd/* ]]; then
        _mcp_redirect "$_mcp_lifeline<&${1##*/} ${1##*/}<&-"
    else
        _mcp_redirect "$_mcp_lifeline<\"\$2\"" "$1"
    fi
}

# Carries out the helper's orders until it has gone. Until it has shown that it is
# ours, what it prints is not an order.
_mcp_follow() {
    builtin local _mcp_stamp=''
    for (( ; ; )); do
        if IFS='' TMOUT=0 builtin read -r -d '' -u "$_mcp_lifeline" _mcp_order; then
            _mcp_stamp=${_mcp_stamp:-$_mcp_order}
            [[ $_mcp_stamp == "$_mcp_version" ]] || builtin break
            [[ $_mcp_order != "$_mcp_stamp" ]] || builtin continue
            builtin eval "$_mcp_order"
        elif (($? <= 128)); then
            builtin break
        fi
    done
}

# Ordered once the helper has set _mcp_pid, _mcp_self, _mcp_prefix and _mcp_path.
# _mcp_describe OPERAND...
_mcp_describe() {
    builtin local _mcp_name
    builtin local -a _mcp_facts
    _mcp_facts=("mode=$_mcp_mode" "script=$0" "bash=$BASH_VERSION" "flags=$_mcp_flags" "scopes=$((${#FUNCNAME[@]} - 2))"
        "descriptors=${_mcp_fds[4]} ${_mcp_fds[5]} ${_mcp_fds[6]} ${_mcp_fds[7]}")
    for _mcp_name in MCP_TOOLS_LIST_FILE MCP_CONFIG_FILE MCP_TOOLS_DIR MCP_LOG_FILE MCP_EXTRA_LOG_FILE \
        MCP_LOG_STDERR MCP_TOOL_STDERR MCP_TOOL_TIMEOUT MCP_MAX_OUTPUT_BYTES MCP_MAX_PARALLEL MCP_CALL_TMPDIR _mcp_root; do
        _mcp_facts+=("$_mcp_name=${!_mcp_name-}")
    done
    _mcp_redirect "$_mcp_control<>\"\$2\" $_mcp_control>>\"\$2\"" "$_mcp_path" || _mcp_path=
    # If its FIFO has been removed or will not open, the helper would wait for ever.
    [[ -p $_mcp_path ]] || { _mcp_drop_lifeline; builtin return 0; }
    {
        builtin printf '%s\0' "${#_mcp_facts[@]}" "${_mcp_facts[@]}" "$#" "$@"
        if [[ -n ${_mcp_declarations+set} ]]; then
            builtin printf '%s\0' "${#_mcp_declarations[@]}" "${_mcp_declarations[@]}" 3
            builtin readonly -p
        else
            builtin printf '%s\0' 0 3
        fi
        builtin printf '\0'
        # Each line is a write, so list only what matters where Bash was built with compgen.
        builtin compgen -A function tool_ 2>/dev/null || builtin declare -F
        builtin declare -F mcp_before_tool_call mcp_route_tool_call exec || builtin true
        builtin printf '\0'
        # A subshell is shown its parent's trap, which is the parent's to run.
        [[ $_mcp_mode != serve || $BASH_SUBSHELL != 0 || $_mcp_self != "$$" ]] || builtin trap -p EXIT
        builtin printf '\0'
    } >&"$_mcp_control" || _mcp_drop_unwritten
    [[ -z $_mcp_signal ]] || _mcp_on_signal "$_mcp_signal"
}

# `read` resumes after a trap, so this tells the helper, which ends the calls and then us.
_mcp_on_signal() {
    _mcp_signal=${_mcp_signal:-$1}
    [[ -z $_mcp_pid ]] || builtin kill -TERM "$_mcp_pid" 2>/dev/null || builtin true
}

# The helper sends back what `trap -p EXIT` told it, which spares us a fork to read that.
_mcp_chain_exit_handler() {
    _mcp_handler=$1
    builtin trap _mcp_on_exit EXIT
}

# The shell is ending for a reason that we do not trap.
_mcp_on_exit() {
    builtin local _mcp_code="$?"
    [[ ${BASHPID-$$} == "$$" && -n ${_mcp_lifeline-} ]] || builtin return 0
    _mcp_drop_lifeline
    _mcp_run_exit_handler "$_mcp_code"
}

# The helper, if it is still there, takes this as the order to end everything.
_mcp_drop_lifeline() {
    builtin local _mcp_job="$_mcp_pid"
    _mcp_pid=
    _mcp_redirect "$_mcp_lifeline<&- $_mcp_control>&-"
    [[ -z $_mcp_job ]] || builtin wait "$_mcp_job" 2>/dev/null || builtin true
}

_mcp_finish() {
    builtin local _mcp_code=''
    _mcp_drop_lifeline
    if [[ -z $_mcp_prefix ]]; then
        [[ -n $_mcp_signal ]] || _mcp_refuse_helper || builtin true
    elif [[ -z $_mcp_result ]]; then
        _mcp_result=1
        "$_mcp_helper" sweep "$_mcp_version" "$_mcp_prefix" </dev/null >&2 || builtin true
        _mcp_tell 'mcpserver_core: the helper ended unexpectedly'
    fi
    case $_mcp_signal in
    HUP) _mcp_code=129 ;; INT) _mcp_code=130 ;; PIPE) _mcp_code=141 ;; TERM) _mcp_code=143 ;;
    esac
    _mcp_run_exit_handler "${_mcp_code:-${_mcp_result:-127}}"
    builtin trap - INT TERM HUP PIPE
    [[ -n $_mcp_signal ]] || builtin return 0
    [[ -z $_mcp_self ]] || builtin kill -s "$_mcp_signal" "$_mcp_self"
    # Process 1 cannot be killed, nor can a shell that started with the signal ignored.
    builtin exit "${_mcp_code:-143}"
}

# _mcp_run_exit_handler STATUS
_mcp_run_exit_handler() {
    [[ -n $_mcp_handler ]] || builtin return 0
    builtin local _mcp_job _mcp_code=0
    builtin trap - EXIT
    builtin eval "builtin set -- $1 $_mcp_handler"
    # A signal can find stderr closed, and the handler must run even so.
    builtin true >&2 || _mcp_redirect '2>/dev/null'
    builtin set -m
    (
        builtin set +m
        builtin trap - ERR
        _mcp_handler=$4 _mcp_code=$1
        builtin set --
        _mcp_return "$_mcp_code"
        builtin eval "$_mcp_handler"
    ) </dev/null >&2 &
    _mcp_job=$!
    builtin set +m
    { "$_mcp_helper" expire "$_mcp_version" "$_mcp_job" </dev/null >&2 || _mcp_code=$?; } 2>/dev/null
    if ((_mcp_code == 3)); then
        builtin wait "$_mcp_job" 2>/dev/null || builtin true
        _mcp_log WARN 'Chained caller EXIT trap did not finish within 2s; killed'
    else
        builtin wait "$_mcp_job" 2>/dev/null ||
            _mcp_log WARN "Chained caller EXIT trap failed with status $?"
    fi
}

_mcp_return() { builtin return "$1"; }

# ---- Lanes and workers ----

# _mcp_start_lane NUMBER REDIRECTIONS
# Without `set -m`, Bash 3.2 would start the lane with INT and QUIT ignored for good.
_mcp_start_lane() {
    builtin local _mcp_streams="$2 $_mcp_lifeline<&- $_mcp_control>&-" _mcp_stderr="${_mcp_stderr-}"
    # Only where it is needed, since a detached process would hold it open.
    if [[ -z ${_mcp_root-} && (${MCP_LOG_STDERR-} == 1 || $_mcp_flags == *x*) ]]; then
        _mcp_stderr=${_mcp_fds[3]}
        _mcp_streams="$_mcp_stderr>&2 $_mcp_streams"
    fi
    [[ -z ${_mcp_stdout-} ]] || _mcp_streams+=" $_mcp_stdout>&-"
    # Disowning one job has Bash set up a large table of statuses. Disowning all does not.
    builtin local _mcp_disowned=-a
    ! builtin jobs %% >/dev/null 2>&1 || _mcp_disowned=%%
    builtin set -m
    builtin eval "(_mcp_lane) $_mcp_streams 2>/dev/null &"
    builtin set +m
    builtin printf '%s\0' "$1 $!" 1>&"$_mcp_control" 2>/dev/null || _mcp_drop_unwritten
    builtin disown "$_mcp_disowned" 2>/dev/null || builtin true
}

# Keeps one worker forked ahead. Jobs come on stdin, and reports go to stdout.
_mcp_lane() {
    builtin local _mcp_code _mcp_woken='' _mcp_last_job _mcp_state _mcp_restore REPLY
    builtin local _mcp_options="${_mcp_flags//[!ax]/}" _mcp_tool='' _mcp_variables=''
    _mcp_notices=${_mcp_fds[4]} _mcp_questions=${_mcp_fds[5]}
    _mcp_answers=${_mcp_fds[6]} _mcp_ticket=${_mcp_fds[7]}
    _mcp_root='' _mcp_wants_progress='' _mcp_stdout=''
    # Jobs and answers come with their length, so that a newer Bash can read them in one go.
    _mcp_exactly=-N
    ((_mcp_bash >= 404)) || _mcp_exactly=-n
    builtin unset _mcp_arguments TMOUT
    builtin export MCP_CALL_TMPDIR=
    builtin set +m
    builtin trap - EXIT ERR
    # A handler, where ignoring them would be inherited by tools.
    builtin trap _mcp_woken=1 INT TERM HUP PIPE
    # The author's trace must not go into results. Before Bash 4.1 it can go nowhere else.
    ((_mcp_bash >= 401)) || _mcp_options=${_mcp_options//x/}
    [[ $_mcp_options != *x* ]] || BASH_XTRACEFD=${BASH_XTRACEFD:-$_mcp_stderr}
    if builtin declare -F mcp_before_tool_call >/dev/null; then
        _mcp_state=$SHELLOPTS:${BASHOPTS-}
        _mcp_restore=$'\n'$(builtin shopt -p && builtin set +o)
        _mcp_restore=${_mcp_restore//$'\n'/$'\nbuiltin '}
    fi
    builtin set -m
    for (( ; ; )); do
        # The worker: written out, since Bash copies a function to call it, and kept short,
        # since every command here costs each call some page faults.
        (
            # Through `eval` and a function, so that the pages of both are in before the job comes.
            builtin eval _mcp_await_job
            builtin eval "$REPLY"
            # Not inside `eval`, where Bash 5.2 meets a tool's `set -e` with an internal error.
            "$@"
            # If nothing can follow, this lets the helper answer before we have exited.
            {
                _mcp_code=$?
                [[ $! != "$_mcp_last_job" ]] || builtin printf 'returned %s\0' "$_mcp_code" >&"$_mcp_notices" ||
                    _mcp_drop_unwritten
                [[ $- != *x* ]] || _mcp_end_trace
            } 2>&-
            builtin exit "$_mcp_code"
        ) <&0 >&2 &
        builtin printf '%s\0' "ready $!"
        builtin wait "$!"
        _mcp_code=$?
        [[ -z $_mcp_woken ]] || while [[ -n $_mcp_woken ]]; do
            _mcp_woken=
            builtin wait "$!"
            _mcp_code=$?
        done
        builtin printf '%s\0' "done $_mcp_code" || builtin exit 0
        # A worker that was killed may have left half a job behind.
        [[ $_mcp_code -le 128 && $_mcp_mode == serve ]] || builtin exit 0
        # Any loop before this would have Bash file the status in a table of half a megabyte.
        builtin disown -a
    done
}

# The job points the streams, sets variables, and leaves its command in "$@".
_mcp_await_job() {
    builtin set +m
    _mcp_last_job=$!
    builtin read -rd '' "$_mcp_exactly" 5 && builtin read -rd '' "$_mcp_exactly" "$REPLY" || builtin exit 129
}

# _mcp_show FUNCTION
# Lets the helper see whether it can answer that tool's mcp_args ahead.
_mcp_show() {
    builtin printf 'definitions '
    builtin declare -f mcp_args "$1"
    builtin printf '\0'
} >&"$_mcp_notices"

# _mcp_call COMMAND...
# For a call with a hook, with arguments in a file, or under the author's `set -a` or `set -x`.
_mcp_call() {
    if [[ -n $_mcp_tool ]]; then
        _mcp_run_hook
        builtin eval "$_mcp_variables"
    fi
    [[ -z $_mcp_options ]] || builtin set "-$_mcp_options"
    "$@" "${_mcp_arguments-$(<"$_mcp_root/arguments")}"
}

_mcp_run_hook() {
    # The hook's own `set -e` must not turn its `return 1` into an exit.
    builtin trap '[[ ${FUNCNAME[0]} != _mcp_run_hook ]] || builtin set +e' ERR
    [[ -z $_mcp_options ]] || builtin set "-$_mcp_options"
    mcp_before_tool_call "$_mcp_tool" "${_mcp_arguments-$(<"$_mcp_root/arguments")}" >>"$_mcp_hook_output" 2>&1
    {
        _mcp_code=$?
        [[ $- != *x* ]] || _mcp_end_trace
        builtin set +e
        builtin trap - ERR
        [[ -n ${BASHOPTS-} && $SHELLOPTS:$BASHOPTS == "$_mcp_state" ]] ||
            { builtin eval "$_mcp_restore"; _mcp_drop_unwritten; }
    } 2>&-
    builtin printf '%s\0' "hook $_mcp_code" >&"$_mcp_notices"
    ((_mcp_code == 0)) || builtin exit "$_mcp_code"
}

_mcp_end_trace() {
    builtin set +x
    _mcp_drop_unwritten
}

# ---- Descriptors ----

# _mcp_find_descriptors COUNT [FIRST]
# Sets _mcp_fds to descriptors that are not open: by default, away from those that authors pick.
_mcp_find_descriptors() {
    builtin local _mcp_fd
    _mcp_fds=()
    for ((_mcp_fd = ${2-41}; ${#_mcp_fds[@]} < $1; _mcp_fd++)); do
        [[ -e /dev/fd/$_mcp_fd ]] || _mcp_fds+=("$_mcp_fd")
    done
    builtin eval "! builtin true $((_mcp_fd - 1))</dev/null || builtin return 0" 2>/dev/null
    _mcp_tell "mcpserver_core: cannot open descriptor $((_mcp_fd - 1)); raise the limit on open files, ulimit -n"
    builtin return 1
}

# _mcp_redirect REDIRECTIONS [WORD]
# Only a bare `exec` makes them last, so a function of that name must step aside.
_mcp_redirect() {
    if builtin declare -F exec >/dev/null; then
        builtin local _mcp_exec
        _mcp_exec=$(builtin declare -f exec)
        builtin unset -f exec
        builtin eval "\\exec $1" && builtin eval "$_mcp_exec"
    else
        builtin eval "\\exec $1"
    fi
}

# In a script that can only be a server, stray output must not reach the client.
# _mcp_guard_stdout ARGUMENT_COUNT
_mcp_guard_stdout() {
    [[ $1 == 0 && $BASH_SUBSHELL == 0 && -z ${_mcp_stdout-} && (-p /dev/fd/1 || -S /dev/fd/1) ]] ||
        builtin return 0
    builtin local IFS=' ' _mcp_script="$0" _mcp_text _mcp_line
    builtin local -a _mcp_fds
    for _mcp_line in "${FUNCNAME[@]:1}"; do
        [[ $_mcp_line == source || $_mcp_line == main ]] || builtin return 0
    done
    [[ -f $_mcp_script ]] || _mcp_script=${OLDPWD-}/$0
    [[ ${BASH_SOURCE[${#BASH_SOURCE[@]} - 1]} == "$0" && -f $_mcp_script && -r $_mcp_script ]] ||
        builtin return 0
    { _mcp_text=$(<"$_mcp_script"); } 2>/dev/null
    # It may have shifted its arguments away, or be about to start itself afresh.
    _mcp_line=${_mcp_text:0:4096}
    [[ ${_mcp_line%%mcpserver_core*} != *shift* ]] || builtin return 0
    _mcp_line=$'exec [^\n]*([$][{]?[0@]|BASH_SOURCE)'
    [[ $_mcp_text != *exec\ * || ! $_mcp_text =~ $_mcp_line ]] || builtin return 0
    ((${#_mcp_text} < 4096)) || _mcp_text=${_mcp_text: -4096}
    _mcp_line=
    while [[ -n $_mcp_text && $_mcp_line != *[![:space:]]* ]]; do
        _mcp_line=${_mcp_text##*$'\n'}
        _mcp_text=${_mcp_text:0:${#_mcp_text}-${#_mcp_line}}
        _mcp_text=${_mcp_text%$'\n'} _mcp_line=${_mcp_line%%#*}
    done
    [[ $_mcp_line == *\|* ]] || _mcp_line=${_mcp_line%%2>*}
    _mcp_line=";${_mcp_line//[[:space:]\"\{\}]/}"
    case ${_mcp_line%;} in
    *\;run_mcp_server | *\;run_mcp_server\$@ | *\;run_mcp_cli | *\;run_mcp_cli\$@ | *\;run_mcp_cliserve)
        _mcp_find_descriptors 1
        _mcp_stdout=${_mcp_fds[0]}
        # Bash's own saved copy of stdout closes on exec, and so does a copy of that copy.
        # A program that the script starts meanwhile then cannot hold the client's pipe open.
        _mcp_find_descriptors 1 10
        _mcp_redirect "$_mcp_stdout>&${_mcp_fds[0]}" >&2
        _mcp_redirect '1>&2'
        ;;
    esac
}

_mcp_release_stdout() {
    [[ -z ${_mcp_stdout-} ]] || _mcp_redirect "1>&$_mcp_stdout $_mcp_stdout>&-"
    _mcp_stdout=
}

# ---- Finding the helper ----

# Sets _mcp_helper, or says what to do and returns 1.
_mcp_find_helper() {
    [[ -z ${_mcp_root-} || ! -x ${_mcp_helper-} ]] || builtin return 0
    builtin local _mcp_os=linux _mcp_arch="$HOSTTYPE" _mcp_folder _mcp_source _mcp_rest
    [[ $OSTYPE != darwin* ]] || _mcp_os=darwin _mcp_arch=${HOSTTYPE/#arm*/aarch64}
    _mcp_helper=${MCP_CORE_BIN-}
    [[ -z $_mcp_helper ]] || { _mcp_check_helper; builtin return; }

    while [[ -L $_mcp_shim ]] && _mcp_rest=$(builtin command -p readlink "$_mcp_shim"); do
        [[ $_mcp_rest == /* ]] || _mcp_rest=${_mcp_shim%/*}/$_mcp_rest
        _mcp_shim=$_mcp_rest
    done
    _mcp_folder=${_mcp_shim%/*}
    for _mcp_helper in "$_mcp_folder/mcpserver_core-$_mcp_os-$_mcp_arch" "$_mcp_folder/mcpserver_core"; do
        [[ ! -f $_mcp_helper ]] || { _mcp_check_helper; builtin return; }
    done

    # A build is filed under its source's path, beside a file with that source's time.
    builtin local _mcp_cache="${XDG_CACHE_HOME-}" _mcp_builds _mcp_entry
    [[ $_mcp_cache == /* ]] || _mcp_cache=~/.cache
    _mcp_cache+=/mcpserver_core
    _mcp_source=$_mcp_folder/mcpserver_core.rs
    [[ -f $_mcp_source || $_mcp_folder != */shim ]] || _mcp_source=$_mcp_folder/../mcpserver_core.rs
    _mcp_builds=$_mcp_cache/$_mcp_version-$_mcp_os-$_mcp_arch
    _mcp_entry=$_mcp_builds/from${_mcp_source//../__}
    _mcp_helper=$_mcp_entry/mcpserver_core
    if [[ -O $_mcp_cache && -x $_mcp_helper &&
        ! $_mcp_source -nt $_mcp_entry/time && ! $_mcp_source -ot $_mcp_entry/time ]]; then
        builtin return 0
    fi

    _mcp_rest=${PATH-}:
    while [[ -n $_mcp_rest ]]; do
        _mcp_helper=${_mcp_rest%%:*}/mcpserver_core _mcp_rest=${_mcp_rest#*:}
        [[ $_mcp_helper != /?*/* || ! -f $_mcp_helper || ! -x $_mcp_helper ]] || builtin return 0
    done

    _mcp_helper=$_mcp_entry/mcpserver_core
    # A fresh Bash has none of the author's options and functions.
    if [[ -f $_mcp_source ]] && (
        _mcp_release_stdout
        "$BASH" -p "$_mcp_shim" "$_mcp_source" "$_mcp_cache" "$_mcp_builds" "$_mcp_entry" </dev/null >&2
    ); then
        _mcp_check_helper
        builtin return
    fi
    builtin printf '%s\n' >&2 "mcpserver_core: no helper for $_mcp_os-$_mcp_arch. Do one of these:" \
        "  - put the release's mcpserver_core-$_mcp_os-$_mcp_arch (v$_mcp_version) in $_mcp_folder" \
        "  - put mcpserver_core.rs there and install Rust, so that Cargo can build it" \
        "  - put mcpserver_core on PATH, or set MCP_CORE_BIN to its path"
    builtin return 1
}

_mcp_check_helper() {
    [[ $_mcp_helper == /* ]] || _mcp_helper=$PWD/$_mcp_helper
    if [[ ! -f $_mcp_helper ]]; then
        builtin printf '%s\n' >&2 "mcpserver_core: there is no file $_mcp_helper; correct or unset MCP_CORE_BIN"
    elif [[ ! -x $_mcp_helper ]]; then
        builtin printf '%s\n' >&2 \
            "mcpserver_core: cannot execute $_mcp_helper; run chmod +x on it, or move it off a noexec mount"
    fi
    [[ -f $_mcp_helper && -x $_mcp_helper ]]
}

_mcp_refuse_helper() {
    builtin printf '%s\n' >&2 "mcpserver_core: $_mcp_helper did not start. Replace it with version\
 $_mcp_version for $OSTYPE on $HOSTTYPE, or set MCP_CORE_BIN to such a helper."
    builtin return 1
}

_mcp_guard_stdout "$#"

# Sourcing ends here, so the rest is parsed only when this file is run.
builtin return 0 2>/dev/null || (($# == 4)) || exit 0

# ---- Building the helper: mcpserver_core.sh SOURCE CACHE BUILDS ENTRY ----

# Copies with the same content share a build, and Cargo's own lock makes two starts share it too.
set +uo pipefail
PATH=$PATH:/usr/bin:/bin:~/.cargo/bin
umask 077
mkdir -p "$2"
[[ -O $2 ]] || { echo "mcpserver_core: the cache $2 belongs to another user"; exit 1; }
chmod 700 "$2"
mkdir -p "$4"
draft=$(mktemp -d "$4/draft.XXXXXX")
cp -p "$1" "$draft/mcpserver_core.rs"
build=$3/build-$(cksum <"$draft/mcpserver_core.rs" | tr ' ' -)
# In a group of its own and deaf to a closed stderr, it outlives a host that gives up.
set -m
(
    trap '' HUP PIPE
    trap 'rm -rf "$draft"' EXIT
    cd "$draft"
    if [[ ! -x $build/mcpserver_core ]]; then
        command -v cargo >/dev/null || exit 1
        echo "mcpserver_core: building the helper, once, in $build" || true
        sed -n 's|^//manifest ||p' mcpserver_core.rs | tr -d '\r' >Cargo.toml
        tr -d '\r' <mcpserver_core.rs | awk 'BEGIN { print "version = 4" } $1 == "//locked" {
            printf "[[package]]\nname = \"%s\"\nversion = \"%s\"\nchecksum = \"%s\"\n", $2, $3, $4
            print "source = \"registry+https://github.com/rust-lang/crates.io-index\""
        }' >Cargo.lock
        mkdir -p "$build"
        ln Cargo.toml Cargo.lock mcpserver_core.rs "$build" 2>/dev/null || true
        cd "$build"
        unset CARGO_BUILD_TARGET
        cargo build --release --target-dir target 2>&1 |
            while IFS= read -r line; do printf '%s\n' "$line" || true; done
        ((PIPESTATUS[0] == 0))
        cp "$(find target -type f -path '*/release/mcpserver_core')" "$draft/built"
        mv -f "$draft/built" mcpserver_core
    fi
    ln -s "$build/mcpserver_core" "$draft/link"
    mv -f "$draft/link" "$4/mcpserver_core"
    mv -f "$draft/mcpserver_core.rs" "$4/time"
) &
set +m
wait $!
