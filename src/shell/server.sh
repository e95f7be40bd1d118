# shellcheck shell=bash disable=SC2034,SC2154
# What the server's shell does while a helper runs: it follows orders, and ends as it is told.

# _mcp_follow_orders OPERAND...
# Sets _mcp_result once the helper has gone, or dies by a signal.
_mcp_follow_orders() {
    builtin local _mcp_pid='' _mcp_self='' _mcp_prefix='' _mcp_signal='' _mcp_exit_trap='' _mcp_path
    builtin local _mcp_control="${_mcp_fds[2]}" _mcp_spare_helper="${_mcp_spare_helper-}"
    builtin local _mcp_state_dir="${_mcp_call_dir:+${_mcp_state_dir-}}"
    _mcp_result=
    builtin trap '_mcp_on_signal INT' INT
    builtin trap '_mcp_on_signal TERM' TERM
    builtin trap '_mcp_on_signal HUP' HUP
    builtin trap '_mcp_on_signal PIPE' PIPE
    for (( ; ; )); do
        if _mcp_receive "$_mcp_lifeline"; then
            builtin eval "$REPLY"
        elif (($? <= 128)); then
            builtin break
        fi
    done
    _mcp_finish
}

# `read` resumes after a trap, so this tells the helper, which ends the calls and then us.
_mcp_on_signal() {
    _mcp_signal=${_mcp_signal:-$1}
    [[ -z $_mcp_pid ]] || builtin kill -TERM "$_mcp_pid" 2>/dev/null || builtin true
}

# _mcp_describe OPERAND...
# Opens the control pipe at _mcp_path, and writes the script's declarations, settings and state to it.
_mcp_describe() {
    builtin local IFS=' ' _mcp_name
    builtin local -a _mcp_record
    _mcp_record=(${_mcp_declarations[@]+"${_mcp_declarations[@]}"} settings)
    for _mcp_name in "${!MCP_@}"; do
        _mcp_record+=("$_mcp_name=${!_mcp_name-}")
    done
    _mcp_redirect "$_mcp_control<>\"\$2\" $_mcp_control>>\"\$2\"" "$_mcp_path" || _mcp_path=
    # If its FIFO has been removed or will not open, the helper would wait for ever.
    [[ -p $_mcp_path ]] || { _mcp_drop_lifeline; builtin return 0; }
    {
        builtin printf '%s\0' "${_mcp_record[@]}" '' script "mode=$_mcp_mode" "path=$0" "helper=$_mcp_helper" \
            "file=$_mcp_script" "shim=$_mcp_shim" "shell=${BASH-}" "release=${BASH_VERSION-}" "jobs=$_mcp_lifeline" \
            "bash=$_mcp_bash" "flags=$_mcp_flags" "scopes=$((${#FUNCNAME[@]} - 4))" "call_dir=${_mcp_call_dir-}" \
            "notices=${_mcp_fds[4]}" "requests=${_mcp_fds[5]}" "answers=${_mcp_fds[6]}" "tickets=${_mcp_fds[7]}" \
            "current_dir=$PWD" "start_dir=${_mcp_start_dir:-$PWD}" "unwritable=${_mcp_unwritable-}" "words=$#" "$@"
        builtin printf functions=
        # Each line is a write, so list only what matters where Bash was built with compgen.
        builtin compgen -A function tool_ 2>/dev/null || builtin declare -F
        [[ -z ${_mcp_declarations+set} ]] || builtin compgen -A function resource_ 2>/dev/null
        [[ -z ${_mcp_declarations+set} ]] || builtin compgen -A function prompt_ 2>/dev/null
        builtin declare -F mcp_before_tool_call mcp_route_tool_call mcp_complete exec || builtin true
        builtin printf '\0exit_trap='
        # A subshell is shown its parent's trap, which is the parent's to run.
        [[ $_mcp_mode != serve || $BASH_SUBSHELL != 0 || $_mcp_self != "$$" ]] || builtin trap -p EXIT
        builtin printf '\0\0'
    } >&"$_mcp_control" || _mcp_drop_unwritten
    [[ -z $_mcp_signal ]] || _mcp_on_signal "$_mcp_signal"
}

# _mcp_inspect VARIABLE...
_mcp_inspect() {
    builtin printf 'variables\0declared='
    builtin declare -p -- "$@" 2>/dev/null || builtin true
    builtin printf '\0\0'
} >&"$_mcp_control"

# Linux can execute a deleted file through a descriptor.
_mcp_hold_helper() {
    _mcp_redirect "${_mcp_fds[1]}<\"\$2\"" "$_mcp_helper" && _mcp_spare_helper=/dev/fd/${_mcp_fds[1]}
    builtin return 0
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
    [[ ! -x $_mcp_spare_helper || $_mcp_helper -ef $_mcp_spare_helper ]] || _mcp_helper=$_mcp_spare_helper
    if [[ -z $_mcp_result ]]; then
        _mcp_result=1
        "$_mcp_helper" sweep "$_mcp_stamp" "$_mcp_prefix" </dev/null >&2 || builtin true
        _mcp_tell 'mcpserver_core: the helper ended unexpectedly'
    fi
    case $_mcp_signal in
    HUP) _mcp_code=129 ;; INT) _mcp_code=130 ;; PIPE) _mcp_code=141 ;; TERM) _mcp_code=143 ;;
    esac
    [[ -z $_mcp_exit_trap ]] || _mcp_run_exit_trap "${_mcp_code:-$_mcp_result}"
    _mcp_redirect "${_mcp_fds[1]}<&-"
    builtin trap - INT TERM HUP PIPE
    [[ -n $_mcp_signal ]] || builtin return 0
    [[ -z $_mcp_self ]] || builtin kill -s "$_mcp_signal" "$_mcp_self"
    # Process 1 cannot be killed, nor can a shell that started with the signal ignored.
    builtin exit "${_mcp_code:-143}"
}
