# shellcheck shell=bash disable=SC2034,SC2154
# How the processes of a call reach the running helper. One that has outlived its call does not try.

# _mcp_notify KIND NAME=VALUE...
# A notice must be one write that no other can split (512 bytes on macOS). A longer one goes as a request.
_mcp_notify() {
    builtin local IFS=' '
    builtin local _mcp_text="$*"
    if [[ ! -d $_mcp_call_dir ]]; then
        builtin return 0
    elif [[ ${#_mcp_text} -lt 120 && $_mcp_text != *$'\n'* ]]; then
        builtin printf '%s\0' '' '' "$@" "job=$_mcp_job_id" '' >&"$_mcp_notices" || builtin true
    else
        _mcp_text=
        _mcp_ask notice "$@" "job=$_mcp_job_id" || builtin true
    fi
}

# _mcp_ask_in_call FUNCTION ARGUMENT...
# Each knock gets a ticket at once. Only "y" gives us the pipes; with any other, we go unanswered.
# shellcheck disable=SC2015
_mcp_ask_in_call() {
    [[ -d $_mcp_call_dir ]] && builtin printf '\0\0knock\0\0' >&"$_mcp_notices" &&
        builtin read -r -n 1 -u "$_mcp_tickets" && [[ $REPLY == y ]] &&
        _mcp_print_request "$@" >&"$_mcp_requests" && _mcp_receive "$_mcp_answers" &&
        builtin eval "$REPLY" && builtin printf '\0\0release\0\0' >&"$_mcp_notices" || builtin true
}

_mcp_trap_errors() {
    builtin trap '_mcp_on_error $? "$BASH_COMMAND" "${PIPESTATUS[@]}"' ERR
    builtin set -E
}

# _mcp_on_error STATUS COMMAND PIPE_STATUS...
# The ERR trap of a tool that runs with errexit. Tells where it ended, in the author's own code.
_mcp_on_error() {
    [[ $- == *e* ]] || builtin return 0
    builtin local _mcp_command="$2" _mcp_depth=1 IFS=' '
    while [[ ${FUNCNAME[_mcp_depth]} != _mcp_lane &&
        (" ${FUNCNAME[_mcp_depth]} $_mcp_command" == *[!a-z]_mcp_* || $_mcp_command == 'builtin return'*) ]]; do
        _mcp_command=${FUNCNAME[_mcp_depth]} _mcp_depth=$((_mcp_depth + 1))
    done
    if [[ $BASH_SUBSHELL == "$_mcp_worker_level" && ${FUNCNAME[_mcp_depth]} != _mcp_lane ]]; then
        _mcp_notify errexit "command=${_mcp_command:0:300}" "function=${FUNCNAME[_mcp_depth]}" \
            "file=${BASH_SOURCE[_mcp_depth]-}" "line=${BASH_LINENO[_mcp_depth - 1]}" "statuses=${*:3}"
    fi
    # Under `if eval ...` or `if source ...`, Bash would carry on.
    builtin exit "$1"
}
