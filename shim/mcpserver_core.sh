#!/usr/bin/env bash
# mcpserver_core: serves Bash functions as Model Context Protocol tools.
# Source this file, define tool_<name> functions, and call run_mcp_server.
# MIT licence; copyright the mcpserver_core authors.
#
# This file has the public names, and finds and starts the helper, which is built
# from mcpserver_core.rs. The helper sends the rest of the Bash that it needs.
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

# The version, and a checksum of both sides of the wire. The helper must have the same.
_mcp_stamp=0.1.0+1539660185
_mcp_bash=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))
# A newer Bash can read a known length in one go.
_mcp_exactly=-N
((_mcp_bash >= 404)) || _mcp_exactly=-n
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
    _mcp_declarations+=(declaration "function=${FUNCNAME[1]}" "place=${BASH_SOURCE[2]-$0}:${BASH_LINENO[1]}"
        "words=$#" "$@" '')
}

# ---- One message, with or without a server ----

process_request() { (_mcp_run request "${1-}"); }
handle_initialize() { (_mcp_run initialize "$@"); }
handle_tools_list() { (_mcp_run tools/list "${1-}"); }
handle_tools_call() { (_mcp_run tools/call "$@"); }
validate_tool_arguments() { (_mcp_run validate "$@"); }

create_response() { _mcp_ask create_response "$@"; }
create_error_response() { _mcp_ask create_error_response "$@"; }

# The running helper has neither our directory nor our descriptors, so these two start another.
read_json_file() { _mcp_tickets='' _mcp_ask read_json_file "$@"; }
mcp_attach() { _mcp_tickets='' _mcp_ask mcp_attach "$@"; }

# ---- Inside a tool ----

# mcp_args JSON SPEC...
mcp_args() { _mcp_ask mcp_args "$@"; }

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
    _mcp_ask mcp_json "$@"
}

# mcp_progress DONE [TOTAL [MESSAGE]]
mcp_progress() {
    [[ -z ${_mcp_wants_progress-} ]] || _mcp_notify progress "done=${1-}" "total=${2-}" "message=${3-}"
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
    if [[ -n ${_mcp_call_dir-} ]]; then
        _mcp_notify stderr "line=$1"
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

# _mcp_ask FUNCTION ARGUMENT...
# The answer is code that sets these variables. Inside a call, the running helper may give it.
_mcp_ask() {
    builtin local REPLY _mcp_status='' _mcp_stdout_line='' _mcp_stderr_line='' _mcp_log_line=''
    [[ -z ${_mcp_tickets-} ]] || _mcp_ask_in_call "$@"
    [[ $_mcp_status$_mcp_stdout_line == 0 ]] || _mcp_finish_asking "$@"
}

# Slow path: start a helper if none answered, then print the output and errors.
_mcp_finish_asking() {
    if [[ -z $_mcp_status ]]; then
        REPLY=
        _mcp_find_helper || builtin return 127
        REPLY=$(_mcp_print_request "$@" | "$_mcp_helper" answer "$_mcp_stamp") ||
            _mcp_refuse_helper || builtin return 127
        builtin eval "$REPLY"
    fi
    [[ -z $_mcp_log_line ]] || _mcp_log ERROR "$_mcp_log_line"
    [[ -z $_mcp_stderr_line ]] || builtin printf '%s\n' "$_mcp_stderr_line" >&2
    [[ -z $_mcp_stdout_line ]] || builtin printf '%s\n' "$_mcp_stdout_line" || builtin return
    builtin return "${_mcp_status:-127}"
}

# For mcp_args, the record also shows the attributes of the variables to assign.
_mcp_print_request() {
    builtin printf '%s\0' "$1" "bash=$_mcp_bash" "call_dir=${_mcp_call_dir-}" "ends=${_mcp_ends-}" "words=$#" "$@"
    if [[ $1 == mcp_args && $# -gt 2 ]]; then
        builtin shift 2
        builtin printf declared=
        # One by one, since Bash 3.2 joins "${@%%...}" into one word under some values of IFS.
        for REPLY; do builtin declare -p -- "${REPLY%%[:=]*}" || _mcp_drop_unwritten; done 2>&-
        builtin printf '\0'
    fi
    builtin printf '\0'
}

# _mcp_receive DESCRIPTOR
# Reads one message from the helper into REPLY: five digits of length, then that much code.
_mcp_receive() {
    TMOUT=0 builtin read -rd '' -u "$1" "$_mcp_exactly" 5 &&
        TMOUT=0 builtin read -rd '' -u "$1" "$_mcp_exactly" "$REPLY"
}

# _mcp_run MODE OPERAND...
# Starts the helper. Its first order, once it has shown our stamp, defines _mcp_follow_orders.
_mcp_run() {
    builtin local _mcp_flags="$-" _mcp_mode="$1"
    builtin shift
    builtin set +aemvx
    builtin local REPLY _mcp_result=127 _mcp_lifeline
    builtin local -a _mcp_fds
    if [[ -o posix && $_mcp_bash -lt 501 ]]; then
        _mcp_tell 'mcpserver_core: before Bash 5.1, it cannot start under set -o posix; set that inside the tools'
    elif _mcp_find_helper && _mcp_find_descriptors 8 41; then
        case $_mcp_mode in serve | cli) _mcp_release_stdout ;; esac
        _mcp_start_helper "${_mcp_fds[0]}" "${_mcp_fds[1]}"
        if _mcp_receive "$_mcp_lifeline" 2>/dev/null && [[ $REPLY == "$_mcp_stamp"$'\n' ]] &&
            _mcp_receive "$_mcp_lifeline"; then
            builtin eval "$REPLY"
            _mcp_follow_orders "$@"
        else
            _mcp_redirect "$_mcp_lifeline<&-"
            _mcp_refuse_helper || builtin true
        fi
    fi
    # The other modes end their subshell here, and under `set -e` an older Bash would lose the status.
    [[ $_mcp_mode != serve && $_mcp_mode != cli || -z ${_mcp_flags//[!aemvx]/} ]] ||
        builtin set "-${_mcp_flags//[!aemvx]/}"
    builtin return "$_mcp_result"
}

# _mcp_start_helper LIFELINE SPARE
# The helper's stdout is the lifeline, which only we read. It gets our own stdout as SPARE.
_mcp_start_helper() {
    _mcp_lifeline=$1
    _mcp_redirect "$2>&1"
    _mcp_keep_lifeline <(
        builtin trap - ERR
        # Inside a call, its stderr would join the result.
        [[ -z ${_mcp_call_dir-} ]] || _mcp_redirect "2>/dev/null ${_mcp_stderr:+2>&$_mcp_stderr}"
        builtin exec "$_mcp_helper" engine "$_mcp_stamp" "$2" "${TMPDIR:-/tmp}"
    )
    _mcp_redirect "$2>&-"
}

# Leaves the pipe at one descriptor only, which lanes can then close.
_mcp_keep_lifeline() {
    if [[ $1 == /dev/fd/* ]]; then
        _mcp_redirect "$_mcp_lifeline<&${1##*/} ${1##*/}<&-"
    else
        _mcp_redirect "$_mcp_lifeline<\"\$2\"" "$1"
    fi
}

# ---- Descriptors ----

# _mcp_find_descriptors COUNT FIRST
# Sets _mcp_fds to descriptors that are not open.
_mcp_find_descriptors() {
    builtin local _mcp_fd
    _mcp_fds=()
    for ((_mcp_fd = $2; ${#_mcp_fds[@]} < $1; _mcp_fd++)); do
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

# ---- Keeping stray output from the client ----

# _mcp_guard_stdout ARGUMENT...
# In a script that a host has surely started as a server, points stdout at stderr until it serves.
# The client then waits at descriptor 39, and 40 is a copy of what took its place.
_mcp_guard_stdout() {
    [[ ($# == 0 || $# == 1 && $1 == serve) && $BASH_SUBSHELL == 0 && -z ${_mcp_is_guarding-} &&
        (-p /dev/fd/0 || -S /dev/fd/0) ]] || builtin return 0
    # A script that has started itself again finds them there, whatever became of its environment.
    if [[ (-p /dev/fd/39 || -S /dev/fd/39) && /dev/fd/1 -ef /dev/fd/40 ]]; then
        _mcp_is_guarding=1
        builtin return 0
    fi
    [[ (-p /dev/fd/1 || -S /dev/fd/1) && ! -e /dev/fd/39 && ! -e /dev/fd/40 ]] || builtin return 0
    builtin local _mcp_text="$0"
    builtin local -a _mcp_fds
    [[ -f $_mcp_text ]] || _mcp_text=${OLDPWD-}/$0
    [[ ${BASH_SOURCE[${#BASH_SOURCE[@]} - 1]} == "$0" && -f $_mcp_text && -r $_mcp_text ]] || builtin return 0
    { _mcp_text=$'\n'$(<"$_mcp_text")$'\n'; } 2>/dev/null
    _mcp_text_serves "$@" && _mcp_was_started_with "$@" && _mcp_find_descriptors 2 39 || builtin return 0
    # Unless the script may start itself again, the programs that it starts must not hold the client's
    # pipe open. Bash's own saved copy of stdout closes on exec, and so does a copy of that copy.
    case ${_mcp_text/dirname \"\$/} in
    *exec\ * | *\$0* | *\$\{0* | *\$\{BASH_SOURCE* | *\$BASH_SOURCE*) _mcp_redirect '39>&1' ;;
    *) _mcp_find_descriptors 1 10 && _mcp_redirect "39>&${_mcp_fds[0]}" >&2 ;;
    esac
    _mcp_redirect '1>&2 40>&2'
    _mcp_is_guarding=1
}

# Whether _mcp_text serves on the streams that it was given, and shows no sign of anything else.
_mcp_text_serves() {
    builtin local _mcp_serves=$'\n([^#\n]*([;{)]|&&|[|][|]|then|else))?[ \t]*run_mcp_(server|cli)'
    _mcp_serves+=$'( +("?[$][{]?@[}]?"?|serve))? *(2>[^|\n]*)?[;#}\r\n]'
    # It may pipe into a server, write one as a here-document, or restart by a way that loses descriptors.
    builtin local _mcp_doubts=$'([^|][|]|[(])[[:space:]\\]*run_mcp_|run_mcp_[^\n]*\n[A-Z]+\n|[ \t\n]mcp[)]'
    _mcp_doubts+=$'|(exec|sudo|doas) ([^\n]|\\\\\n)*[$][{]?(0|BASH_SOURCE)'
    # Or serving may be one command among others.
    (($#)) || _mcp_doubts+=$'|run_mcp_[^\n]*[[:space:]]*;;|=[ "\']*serve[^a-z]'
    [[ $_mcp_text =~ $_mcp_serves && ! $_mcp_text =~ $_mcp_doubts ]]
}

# The script may have shifted its arguments away before it sourced us.
_mcp_was_started_with() {
    [[ $_mcp_text == *shift* || $_mcp_text == *set\ --* ]] || builtin return 0
    builtin local _mcp_words='' REPLY
    if [[ -r /proc/$$/cmdline ]]; then
        while builtin read -rd ''; do _mcp_words+=" $REPLY"; done </proc/$$/cmdline
    else
        _mcp_words=$(builtin command -p ps -ww -o args= -p "$$") || builtin return 1
    fi
    [[ $_mcp_words == *" $0${1+ $1}" ]]
}

_mcp_release_stdout() {
    [[ -n ${_mcp_is_guarding-} ]] || builtin return 0
    [[ ! /dev/fd/1 -ef /dev/fd/40 ]] || _mcp_redirect '1>&39'
    _mcp_redirect '39>&- 40>&-'
    _mcp_is_guarding=
}

# ---- Finding the helper ----

# Sets _mcp_helper, or says what to do and returns 1.
_mcp_find_helper() {
    # A server keeps a spare, in case its own is deleted or replaced.
    [[ ! -x ${_mcp_spare_helper-} || $_mcp_helper -ef $_mcp_spare_helper ]] || _mcp_helper=$_mcp_spare_helper
    [[ -z ${_mcp_call_dir-} || ! -x ${_mcp_helper-} ]] || builtin return 0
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
    _mcp_builds=$_mcp_cache/${_mcp_stamp%+*}-$_mcp_os-$_mcp_arch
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
    # The source carries its own build script. A fresh Bash has none of the author's options and functions.
    if [[ -f $_mcp_source ]] && (
        _mcp_release_stdout
        "$BASH" -pc "$(builtin command -p sed -n $'s/\r$//; s|^//build ||p' "$_mcp_source")" mcpserver_core \
            "$_mcp_source" "$_mcp_cache" "$_mcp_builds" "$_mcp_entry" </dev/null >&2
    ) && [[ -f $_mcp_helper ]]; then
        _mcp_check_helper
        builtin return
    fi
    builtin printf '%s\n' >&2 "mcpserver_core: no helper for $_mcp_os-$_mcp_arch. Do one of these:" \
        "  - put the release's mcpserver_core-$_mcp_os-$_mcp_arch (v${_mcp_stamp%+*}) in $_mcp_folder" \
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
 $_mcp_stamp for $OSTYPE on $HOSTTYPE, or set MCP_CORE_BIN to such a helper."
    builtin return 1
}

_mcp_guard_stdout "$@"
