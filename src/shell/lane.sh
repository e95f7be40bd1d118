# shellcheck shell=bash disable=SC2034,SC2154
# A lane keeps one worker forked ahead. A worker runs one job, and every job in the same way.

# _mcp_start_lane NUMBER REDIRECTIONS
# Without `set -m`, Bash 3.2 would start the lane with INT and QUIT ignored for good.
_mcp_start_lane() {
    builtin local _mcp_streams="</dev/null $2 $_mcp_control>&-" _mcp_stderr="${_mcp_stderr-}"
    # Only where it is needed, since a detached process would hold it open.
    if [[ -z ${_mcp_call_dir-} && (${MCP_LOG_STDERR-} == 1 || $_mcp_flags == *x*) ]]; then
        _mcp_stderr=${_mcp_fds[3]}
        _mcp_streams="$_mcp_stderr>&2 $_mcp_streams"
    fi
    [[ -z ${_mcp_is_guarding-} ]] || _mcp_streams+=' 39>&- 40>&-'
    # Disowning one job has Bash set up a large table of statuses. Disowning all does not.
    builtin local _mcp_disowned=-a
    ! builtin jobs %% >/dev/null 2>&1 || _mcp_disowned=%%
    builtin set -m
    builtin eval "(_mcp_lane) $_mcp_streams 2>/dev/null &"
    builtin set +m
    builtin printf '%s\0' forked "lane=$1" "pid=$!" '' 1>&"$_mcp_control" 2>/dev/null || _mcp_drop_unwritten
    builtin disown "$_mcp_disowned" 2>/dev/null || builtin true
}

# Jobs come on the descriptor that was the lifeline, and reports go to stdout.
# Each starts by ending any text that the author's DEBUG or RETURN trap has printed there.
_mcp_lane() {
    ((_mcp_bash < 503 || $# > 0)) || _mcp_regain_errexit
    builtin local _mcp_code _mcp_woken='' _mcp_options _mcp_restore_options REPLY
    _mcp_set_up_lane
    builtin trap - EXIT
    # For jobs with errexit, which are the most. Any other undoes this.
    _mcp_trap_errors
    builtin set -m
    for (( ; ; )); do
        # Written out, so that no function of ours returns after the tool and fires its RETURN trap.
        # Each command here costs every call some page faults, and a function costs several times that.
        (
            _mcp_set_up_worker
            # The first message points the output at a new pipe. The second is the job.
            builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" 5 &&
                builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" "$REPLY" && builtin eval "$REPLY" &&
                builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" 5 &&
                builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" "$REPLY" || builtin exit 129
            # Sets variables (by _mcp_prepare if a hook comes first), and leaves the command in "$@".
            builtin eval "$REPLY"
            [[ -z $_mcp_hook_output ]] || _mcp_run_before_hook
            # Not inside `eval`, where Bash 5.2 meets a tool's `set -e` with an internal error.
            "$@" "$_mcp_arguments"
            {
                _mcp_code=$?
                [[ $- != *x* ]] || _mcp_end_trace
                # With no trap listed first, this may let the helper reply before we have exited.
                [[ -z $_mcp_reports_return ]] ||
                    { builtin trap -p EXIT DEBUG; builtin printf '\0\0returned\0status=%s\0\0' "$_mcp_code"; } \
                        >&"$_mcp_notices" || _mcp_drop_unwritten
            } 2>&-
            builtin exit "$_mcp_code"
        ) >&2 &
        builtin printf '\0\0ready\0worker=%s\0\0' "$!"
        builtin wait "$!"
        _mcp_code=$?
        [[ -z $_mcp_woken ]] || while [[ -n $_mcp_woken ]]; do
            _mcp_woken=
            builtin wait "$!"
            _mcp_code=$?
        done
        builtin printf '\0\0exited\0status=%s\0\0' "$_mcp_code" || builtin exit 0
        # A worker that was killed may have left half a job behind.
        [[ $_mcp_code -le 128 && $_mcp_mode == serve ]] || builtin exit 0
        # Disown before any loop, or Bash allocates its 512 KiB table of exit statuses.
        builtin disown -a
    done
}

# Under `if eval ...` or `if source ...`, Bash 5.3 drops errexit and ERR in every inner eval, but not in a callback.
# Returns if ERR works. Otherwise it runs the lane, which never returns.
_mcp_regain_errexit() {
    builtin trap 'builtin return 0' ERR
    builtin false
    builtin mapfile -c 1 -C '_mcp_lane </dev/null' <<<''
}

_mcp_set_up_lane() {
    _mcp_notices=${_mcp_fds[4]} _mcp_requests=${_mcp_fds[5]} _mcp_answers=${_mcp_fds[6]} _mcp_tickets=${_mcp_fds[7]}
    _mcp_call_dir='' _mcp_wants_progress='' _mcp_capabilities='' _mcp_hook_output='' _mcp_is_guarding=''
    _mcp_reports_return='' _mcp_is_old=''
    ((_mcp_bash >= 404)) || _mcp_is_old=1
    builtin unset _mcp_arguments TMOUT
    builtin export MCP_CALL_TMPDIR=
    _mcp_start_dir=${_mcp_start_dir:-$PWD} _mcp_worker_level=$((BASH_SUBSHELL + 1))
    # A tool may change directory.
    [[ ${MCP_LOG_FILE:-/} == /* ]] || MCP_LOG_FILE=$PWD/$MCP_LOG_FILE
    [[ ${MCP_EXTRA_LOG_FILE:-/} == /* ]] || MCP_EXTRA_LOG_FILE=$PWD/$MCP_EXTRA_LOG_FILE
    builtin set +m
    # Handlers, where ignoring them would be inherited by tools.
    builtin trap _mcp_woken=1 INT TERM HUP
    # This comes of our own writes, and to wait again could bring another.
    builtin trap 'builtin true' PIPE
    # The author's trace must not go into results.
    [[ $_mcp_flags != *x* || $_mcp_bash -lt 401 ]] || BASH_XTRACEFD=${BASH_XTRACEFD:-$_mcp_stderr}
    if builtin declare -F mcp_before_tool_call >/dev/null; then
        _mcp_options=$SHELLOPTS:${BASHOPTS-}
        # `set` first, since even `set +o posix` changes options of `shopt`.
        _mcp_restore_options=$'\n'$(builtin set +o && builtin shopt -p)
        _mcp_restore_options=${_mcp_restore_options//$'\n'/$'\nbuiltin '}
    fi
    _mcp_forget_last_job
    builtin disown -a
}

# Leaves in $! a process that has ended, since a tool's trap may kill it.
_mcp_forget_last_job() {
    builtin true &
    builtin wait "$!"
}

# A fork's first function call costs page faults, which this pays before the job arrives.
_mcp_set_up_worker() {
    builtin set +m
    [[ -z $_mcp_is_old ]] || _mcp_set_up_old_worker
}

_mcp_set_up_old_worker() {
    # Here $! can be the worker itself.
    _mcp_forget_last_job
    # In a subshell, these versions would die of TERM without running the tool's EXIT trap.
    ((_mcp_bash < 400 || _mcp_bash > 402)) || builtin trap 'builtin exit 143' TERM
    # In 4.2 and 4.3, the first trap that a subshell sets takes away an inherited ERR trap.
    _mcp_trap_errors
}

_mcp_run_before_hook() {
    # The hook's own `set -e` must not turn its `return 1` into an exit.
    builtin trap '[[ ${FUNCNAME[0]} != _mcp_run_before_hook ]] || builtin set +e' ERR
    [[ -z $_mcp_hook_flags ]] || builtin set "-$_mcp_hook_flags"
    mcp_before_tool_call "$_mcp_tool" "$_mcp_arguments" >>"$_mcp_hook_output" 2>&1
    {
        _mcp_code=$?
        builtin trap - ERR RETURN
        [[ $- != *x* ]] || _mcp_end_trace
        builtin set +e
        [[ -n ${BASHOPTS-} && $SHELLOPTS:$BASHOPTS == "$_mcp_options" ]] ||
            { builtin eval "$_mcp_restore_options"; _mcp_drop_unwritten; }
    } 2>&-
    builtin printf '\0\0hook\0status=%s\0\0' "$_mcp_code" >&"$_mcp_notices"
    ((_mcp_code == 0)) || builtin exit "$_mcp_code"
    _mcp_prepare
}

_mcp_end_trace() {
    builtin set +x
    _mcp_drop_unwritten
}
