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
