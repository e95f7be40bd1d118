# shellcheck shell=bash disable=SC2034,SC2154
# Runs the script's own EXIT trap after our clean-up. _mcp_exit_trap is what `trap -p EXIT` printed.

# The shell is ending for a reason that we do not trap.
_mcp_on_exit() {
    builtin local _mcp_code="$?"
    [[ ${BASHPID-$$} == "$$" && -n ${_mcp_lifeline-} ]] || builtin return 0
    _mcp_drop_lifeline
    _mcp_run_exit_trap "$_mcp_code"
}

# _mcp_run_exit_trap STATUS
_mcp_run_exit_trap() {
    builtin local _mcp_job _mcp_jobs _mcp_code=0
    builtin trap - EXIT
    builtin eval "builtin set -- $1 $_mcp_exit_trap"
    # A signal can find stderr closed, and the trap must run even so.
    builtin true >&2 || _mcp_redirect '2>/dev/null'
    _mcp_jobs=$(builtin jobs -p)
    builtin set -m
    (
        builtin set +m
        builtin trap - ERR
        builtin declare -F jobs >/dev/null || builtin eval 'function jobs { _mcp_list_jobs "$@"; }'
        _mcp_exit_trap=$4 _mcp_code=$1
        builtin set --
        _mcp_return "$_mcp_code"
        builtin eval "$_mcp_exit_trap"
    ) </dev/null >&2 &
    _mcp_job=$!
    builtin set +m
    { "$_mcp_helper" expire "$_mcp_stamp" "$_mcp_job" "$_mcp_prefix" </dev/null >&2 || _mcp_code=$?; } 2>/dev/null
    if ((_mcp_code == 3)); then
        builtin wait "$_mcp_job" 2>/dev/null || builtin true
        _mcp_log WARN 'Chained caller EXIT trap did not finish within 2s; killed'
        _mcp_tell "mcpserver_core: the script's EXIT trap was killed after 2 s: $4"
    else
        builtin wait "$_mcp_job" 2>/dev/null ||
            _mcp_log WARN "Chained caller EXIT trap failed with status $?"
    fi
}

# A subshell has no job table, so this adds the script's pids to `jobs -p`.
_mcp_list_jobs() {
    [[ $* != *p* || $* == *[s%]* || -z $_mcp_jobs ]] || builtin printf '%s\n' "$_mcp_jobs"
    builtin jobs "$@"
}

_mcp_return() { builtin return "$1"; }

builtin trap _mcp_on_exit EXIT
