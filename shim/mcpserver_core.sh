#!/usr/bin/env bash
# mcpserver_core: serves Bash functions as Model Context Protocol tools.
# Source this file, define tool_<name> functions, and call run_mcp_server.
# MIT licence; copyright the mcpserver_core authors.
#
# This file has the public names, and finds and starts the helper, which is built
# from mcpserver_core.rs. The helper sends the rest of the Bash that it needs.
# We share the author's shell: so private names start with _mcp_, builtins are
# called through `builtin`, and nothing here needs more than Bash 3.2.
#
# Code from the helper sets and reads variables, and calls functions, out of ShellCheck's sight.
# shellcheck disable=SC2034,SC2154,SC2317
_mcp_line_end=
# If this file was saved with CRLF, that is a CR. The comment that ends the next line hides its own.
[ -z "$_mcp_line_end" ] || { eval "$(tr -d '\r' <"${BASH_SOURCE[0]}")"; return; } #

case ${BASH_VERSION-}:${OSTYPE-}:${SHELLOPTS-} in
:* | [12].* | 3.[01].* | *:cygwin* | *:msys* | [34].*posix* | 5.0*posix*)
    echo 'bash-mcp-sdk: mcpserver_core needs Bash 3.2 or later, not run as sh, on Linux, WSL or macOS' >&2
    return 1
    ;;
esac

builtin set -euo pipefail

# The version, and a checksum of both sides of the wire. The helper must have the same.
_mcp_stamp=0.3.1+1527860424
_mcp_bash=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))
# A newer Bash can read a known length in one go.
_mcp_exactly=-N
((_mcp_bash >= 404)) || _mcp_exactly=-n
_mcp_shim=${BASH_SOURCE[0]}
[[ $_mcp_shim == /* ]] || _mcp_shim=$PWD/$_mcp_shim
# The script may have changed directory once already, and may again.
if [[ $0 == /* ]]; then _mcp_script=$0; elif [[ -f $0 ]]; then _mcp_script=$PWD/$0; else _mcp_script=${OLDPWD-}/$0; fi

MCP_TOOLS_LIST_FILE=${MCP_TOOLS_LIST_FILE:-tools.json}
MCP_CONFIG_FILE=${MCP_CONFIG_FILE:-config.json}
MCP_LOG_FILE=${MCP_LOG_FILE:-/dev/null}
MCP_EXTRA_LOG_FILE=${MCP_EXTRA_LOG_FILE:-}
MCP_LOG_STDERR=${MCP_LOG_STDERR:-0}
# The helper reads these. Naming them tells ShellCheck that a script's settings are used.
builtin true "${MCP_TOOLS_DIR-}${MCP_CALL_TIMEOUT-}${MCP_MAX_OUTPUT_BYTES-}${MCP_MAX_PARALLEL-}" \
    "${MCP_TOOL_STDERR-}${MCP_LOOSE_ARGUMENTS-}${MCP_TRACE_FILE-}"

# ---- Serving ----

run_mcp_server() { _mcp_run serve; }
run_mcp_cli() {
    if [[ $# == 0 && ! -t 0 || $# == 1 && $1 == serve ]]; then _mcp_run serve; else _mcp_run cli "$@"; fi
}

# ---- Declaring in the script ----

mcp_tool() { _mcp_declare "$@"; }
mcp_resource() { _mcp_declare "$@"; }
mcp_prompt() { _mcp_declare "$@"; }
mcp_define_tools() { _mcp_declare "$@"; }
mcp_define_server() { _mcp_declare "$@"; }

_mcp_declare() {
    _mcp_declarations+=(declaration "function=${FUNCNAME[1]}" "place=${BASH_SOURCE[2]-$0}:${BASH_LINENO[1]}"
        "flags=$-" "words=$#" "$@" '')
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

mcp_args() { _mcp_ask mcp_args "$@"; }
mcp_json() { _mcp_ask mcp_json "$@"; }
mcp_rows() { _mcp_find_helper && "$_mcp_helper" rows "$_mcp_stamp" "$@"; }
mcp_sandbox() { _mcp_find_helper || builtin return 126; "$_mcp_helper" sandbox "$_mcp_stamp" "$@"; }
mcp_state_dir() { _mcp_ask mcp_state_dir "${_mcp_state_dir-}"; }
mcp_progress() {
    [[ -z ${_mcp_wants_progress-} ]] || _mcp_notify progress "done=${1-}" "total=${2-}" "message=${3-}"
}
mcp_message() { _mcp_ask mcp_message "$@"; }
mcp_notify() { _mcp_ask mcp_notify "$@"; }
mcp_resource_changed() { _mcp_ask mcp_resource_changed "$@"; }
mcp_supports() { [[ -n ${1-} && " ${_mcp_capabilities-} " == *" $1 "* ]]; }

# These may wait for minutes, so each starts a helper to do that.
mcp_confirm() { _mcp_tickets='' _mcp_ask mcp_confirm "$@"; }
mcp_ask() { _mcp_tickets='' _mcp_ask mcp_ask "$@"; }
mcp_request() { _mcp_tickets='' _mcp_ask mcp_request "$@"; }

# ---- Logging ----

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
    [[ ${MCP_LOG_FILE:-/} == /* ]] || MCP_LOG_FILE=$PWD/$MCP_LOG_FILE # The script may change directory.
    for _mcp_file in "${MCP_LOG_FILE-}" "${MCP_EXTRA_LOG_FILE-}"; do
        case $_mcp_file in
        '') ;;
        /dev/stderr | /dev/stdout | /dev/fd/2) _mcp_tell "$_mcp_line" ;;
        *) _mcp_write_log "$_mcp_file" 2>/dev/null || _mcp_report_unwritable "$_mcp_file" ;;
        esac
    done
    [[ ${MCP_LOG_STDERR-} != 1 ]] || _mcp_tell "$_mcp_line"
}

_mcp_write_log() {
    [[ -e $1 ]] || (builtin umask 077 && builtin true >>"$1")
    builtin printf '%s\n' "$_mcp_line" >>"$1"
}

_mcp_report_unwritable() {
    _mcp_drop_unwritten
    [[ $'\n'${_mcp_unwritable-} != *$'\n'"$1"$'\n'* ]] || builtin return 0
    _mcp_unwritable+=$1$'\n'
    if [[ -n ${_mcp_call_dir-} ]]; then
        _mcp_notify unwritable "path=$1"
    else
        _mcp_tell "mcp: cannot write log file $1"
    fi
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
# The answer is code. It assigns variables, and leaves in _mcp_then what is to be printed and returned.
# Inside a call, the running helper may give it.
_mcp_ask() {
    builtin local REPLY _mcp_then='' _mcp_output
    [[ -z ${_mcp_tickets-} ]] || _mcp_ask_in_call "$@"
    [[ -n $_mcp_then ]] || _mcp_ask_new_helper "$@" || builtin return 127
    builtin eval "$_mcp_then"
}

_mcp_ask_new_helper() {
    _mcp_find_helper || builtin return
    REPLY=$(_mcp_print_request "$@" | "$_mcp_helper" answer "$_mcp_stamp") || _mcp_refuse_helper || builtin return
    builtin eval "$REPLY"
}

# For mcp_args, the record also shows the attributes of the variables to assign.
_mcp_print_request() {
    builtin printf '%s\0' "$1" "bash=$_mcp_bash" "call_dir=${_mcp_call_dir-}" "job=${_mcp_job_id-}" \
        "notices=${_mcp_notices-}" "ends=${_mcp_ends-}" "words=$#" "$@"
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
_mcp_guard_stdout() {
    [[ ($# == 0 || $# == 1 && $1 == serve) && $BASH_SUBSHELL == 0 && -z ${_mcp_is_guarding-} &&
        (-p /dev/fd/0 || -S /dev/fd/0) ]] || builtin return 0
    # The client waits at descriptor 39. With 40 a copy of stdout, a script that has started
    # itself again can tell so, whatever became of its environment.
    [[ ! (-p /dev/fd/39 || -S /dev/fd/39) || ! /dev/fd/1 -ef /dev/fd/40 ]] || _mcp_is_guarding=1
    [[ (-p /dev/fd/1 || -S /dev/fd/1) && ! -e /dev/fd/39 && ! -e /dev/fd/40 ]] || builtin return 0
    builtin local _mcp_text _mcp_fds _mcp_again='exec |([^e=f[] |[^m]e |[^ "])"?[$][{]?(0|BASH_SOURCE)'
    [[ ${BASH_SOURCE[${#BASH_SOURCE[@]} - 1]} == "$0" && -f $_mcp_script && -r $_mcp_script ]] || builtin return 0
    { _mcp_text=$'\n'$(<"$_mcp_script"); } 2>/dev/null
    _mcp_text_ends_by_serving "$@" && _mcp_find_descriptors 2 39 && _mcp_find_descriptors 1 10 || builtin return 0
    if [[ $_mcp_text == *"/${0##*/}"* || $_mcp_text =~ $_mcp_again ]]; then
        _mcp_redirect '39>&1 40>&2'
    else
        # Bash's own saved copy of stdout closes on exec, and so does a copy of that copy.
        # A program that the script starts then cannot hold the client's pipe open.
        _mcp_redirect "39>&${_mcp_fds[0]}" >&2
    fi
    _mcp_redirect '1>&2'
    _mcp_is_guarding=1
}

# Whether the last command of _mcp_text serves: itself, through main, or behind a test of BASH_SOURCE.
_mcp_text_ends_by_serving() {
    builtin local _mcp_serve='run_mcp_(server|cli)( +("?[$][{]?@[}]?"?|serve))?' _mcp_gap='[;[:space:]]*'
    builtin local _mcp_main="main *(\(\))? *[{]([^}]|[\$][{][^}]*[}])*$_mcp_serve${_mcp_gap}[}]"
    builtin local _mcp_rest=$'[^\n]*' _mcp_code=$'\n([^#\n]*[^[:alnum:]_#])?' _mcp_last _mcp_doubt
    [[ ! $_mcp_text =~ $_mcp_main ]] || _mcp_serve="($_mcp_serve|main( \"[\$]@\")?)"
    _mcp_last=$'\n([^#\n]*;)?[ \t]*'$_mcp_serve$'( 2>[^|\n]*)?'
    _mcp_last+="|BASH_SOURCE$_mcp_rest((&&|[|][|]) *$_mcp_serve|then$_mcp_gap$_mcp_serve${_mcp_gap}fi)"
    (($# == 0)) || _mcp_last+="|serve[)]$_mcp_gap$_mcp_serve${_mcp_gap}.*esac"
    _mcp_last="($_mcp_last)$_mcp_gap(#$_mcp_rest$_mcp_gap)*\$"
    # It may lay pipes of its own, or restart by a way that loses descriptors.
    _mcp_doubt=$'exec 1?&?>|[^|][|][[:space:]\\]*run_mcp_|[$]0"? "[$]@"[^|\n]*[|][^|]'
    _mcp_doubt+=$'|(\n|[;&|({]|then|else|do|=[^ ]*)[ \t]*(exec|sudo|doas) '"${_mcp_rest}[\$][{]?(0|BASH_SOURCE)"
    [[ $_mcp_text =~ $_mcp_last && ! $_mcp_text =~ $_mcp_doubt ]] || builtin return 1
    # It may have shifted its arguments away, as far down as the line that sources us.
    builtin local _mcp_left="${BASH_LINENO[${#BASH_LINENO[@]} - 2]}" _mcp_line
    _mcp_doubt="$_mcp_code(shift|set --)[^[:alnum:]]"
    while ((_mcp_left-- > 0)) && builtin read -r _mcp_line; do
        [[ $_mcp_line != *s[he][it]* || ! $'\n'"$_mcp_line " =~ $_mcp_doubt ]] || builtin return 1
    done <"$_mcp_script"
}

_mcp_release_stdout() {
    [[ -z ${_mcp_is_guarding-} ]] || _mcp_redirect '1>&39 39>&- 40>&-'
    _mcp_is_guarding=
}

# ---- Finding the helper ----

# Sets _mcp_helper, or says what to do and returns 1.
_mcp_find_helper() {
    # A server keeps a spare, in case its own is deleted or replaced.
    [[ ! -x ${_mcp_spare_helper-} || $_mcp_helper -ef $_mcp_spare_helper ]] || _mcp_helper=$_mcp_spare_helper
    [[ -z ${_mcp_call_dir-} || ! -x ${_mcp_helper-} ]] || builtin return 0
    builtin local _mcp_os=linux _mcp_arch="$HOSTTYPE" _mcp_source _mcp_rest
    [[ $OSTYPE != darwin* ]] || _mcp_os=darwin _mcp_arch=${HOSTTYPE/#arm*/aarch64}
    _mcp_helper=${MCP_CORE_BIN-}
    [[ -z $_mcp_helper ]] || { _mcp_check_helper; builtin return; }

    while [[ -L $_mcp_shim ]] && _mcp_rest=$(builtin command -p readlink "$_mcp_shim"); do
        [[ $_mcp_rest == /* ]] || _mcp_rest=${_mcp_shim%/*}/$_mcp_rest
        _mcp_shim=$_mcp_rest
    done
    builtin local _mcp_folder="${_mcp_shim%/*}" _mcp_cache="${XDG_CACHE_HOME-}" _mcp_builds _mcp_entry
    [[ $_mcp_cache == /* ]] || _mcp_cache=~/.cache
    _mcp_cache+=/mcpserver_core
    for _mcp_helper in "$_mcp_folder/mcpserver_core-$_mcp_os-$_mcp_arch" "$_mcp_folder/mcpserver_core"; do
        [[ ! -f $_mcp_helper ]] || { [[ -x $_mcp_helper ]] || _mcp_copy_helper; _mcp_check_helper; builtin return; }
    done

    # A build is filed under its source's path, beside a file with that source's time.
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

# An unzipped bundle may have lost its file modes. Its helper then runs from a copy, named by its checksum.
# `find` judges the folder by one lstat, so in a shared TMPDIR nobody can swap it between two tests.
_mcp_copy_helper() {
    # shellcheck disable=SC2016
    _mcp_helper=$("$BASH" -pc 'PATH=$PATH:/usr/bin:/bin; umask 077; sum=$(cksum <"$0") && for folder; do
        [[ -d $folder ]] || mkdir -p "$folder"
        [[ $(find "$folder" -prune -type d -user "$EUID" ! -perm -020 ! -perm -002) ]] || continue
        copy=$folder/copy-${sum// /-} draft=$folder/draft.$$.$RANDOM
        [[ -f $copy ]] || { cp "$0" "$draft" && chmod 700 "$draft" && [[ $(cksum <"$draft") == "$sum" ]] &&
            mv -f "$draft" "$copy"; } || rm -f "$draft"
        [[ ! -x $copy ]] || { printf %s "$copy"; exit; }
    done; printf %s "$0"' "$_mcp_helper" "$_mcp_cache" "${TMPDIR:-/tmp}/mcpserver_core-$EUID" </dev/null 2>/dev/null)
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

_mcp_check_line_ends() {
    builtin local REPLY=''
    [[ ! -f $1 || ! -r $1 ]] || builtin read -r <"$1" || builtin true
    [[ $REPLY != *$'\r' ]] || _mcp_tell "mcpserver_core: $1 has CRLF line ends, which Bash cannot read; save it with LF"
}

_mcp_check_line_ends "${BASH_SOURCE[1]-}"
_mcp_guard_stdout "$@"
