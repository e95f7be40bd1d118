#!/usr/bin/env bash
# Copies one release of mcpserver_core into a repository and pins it in
# .mcp-sdk.lock. Consumers copy this file, so it stands alone: Bash 3.2, git,
# sha256sum or shasum, and curl for binaries.

# Bash takes options, functions and more from its environment. None may change the result.
# No -u: before 4.4, Bash takes an empty array for an unset one.
set +aCfku +o posix -eo pipefail
shopt -u expand_aliases nocasematch
export -n SHELLOPTS BASHOPTS
export LC_ALL=C
unset CDPATH POSIXLY_CORRECT GREP_OPTIONS PERL_UNICODE PERLIO
while read -r _ _ inherited; do
    [[ -z $inherited ]] || unset -f "$inherited"
done < <(declare -Fx)

LOCK=.mcp-sdk.lock
LOCK_FORMAT=1
CHECKSUMS=SHA256SUMS
SOURCE_PATHS=(shim/mcpserver_core.sh mcpserver_core.rs)
PLATFORMS=(linux-x86_64 linux-aarch64 darwin-x86_64 darwin-aarch64)

checking=''      # Set by --check.
all_platforms='' # Set by --platform all.
version=''       # The tag to vendor.
folders=()       # Where the files go.
work=''          # A temporary folder; fetched files are in $work/files.
names=()         # The fetched files.
problems=()      # What --check has found.
staged=()        # New files that have not yet replaced their targets.

usage() {
    cat <<USAGE
Usage: vendor.sh --source URL --version vX.Y.Z [--platform OS-ARCH]... DIR...
       vendor.sh            Vendor what $LOCK says
       vendor.sh --check    Write nothing; exit 1 if any file differs

  --source URL        The git repository of mcpserver_core
  --version vX.Y.Z    The tag to take
  --platform OS-ARCH  Also take that release binary. Repeatable. "all", or:
                      ${PLATFORMS[*]}
  --releases URL      Take binaries from URL/vX.Y.Z/. The default is where
                      GitHub keeps those of the source

Run it in the folder that holds $LOCK. Whatever you leave out comes
from the lock; folders and platforms are added to those in it.
USAGE
}

main() {
    read_lock
    read_arguments "$@"
    require_settings

    trap clean_up EXIT
    [[ ${TMPDIR:-/} == /* ]] || TMPDIR=$PWD/$TMPDIR
    work=$(mktemp -d "${TMPDIR:-/tmp}/mcp-vendor.XXXXXX")
    fetch_sources
    fetch_binaries
    refuse_changed_release
    warn_of_stray_binaries
    if [[ $checking ]]; then check_files; else write_files; fi
}

warn() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    warn "$@"
    exit 1
}

sha256_of() {
    local line
    if command -v sha256sum >/dev/null; then
        line=$(sha256sum <"$1") || return
    else
        line=$(shasum -a 256 <"$1") || return
    fi
    printf '%s\n' "${line%% *}"
}

# Prints OS-ARCH as release binaries spell it.
platform_name() {
    local name known
    name=$(printf '%s' "$1" | tr '[:upper:]' '[:lower:]')
    name=${name/macos/darwin}
    name=${name/arm64/aarch64}
    name=${name/amd64/x86_64}
    for known in "${PLATFORMS[@]}"; do
        if [[ $name == "$known" ]]; then
            printf '%s\n' "$name"
            return
        fi
    done
    die "unknown platform '$1'; choose from ${PLATFORMS[*]}"
}

# Prints a folder's path from the current one, in its shortest spelling.
folder_name() {
    local path=$1/ parts part name=''
    [[ $1 ]] || die "a folder's name is empty; use . for this one"
    path=${path#"$PWD"/}
    [[ $path != /* && /$path != */../* ]] || die "the folder '$1' must be inside $PWD, without .."
    IFS=/ read -r -a parts <<<"$path"
    for part in "${parts[@]}"; do
        [[ ${part:-.} == . ]] || name+=${name:+/}$part
    done
    printf '%s\n' "${name:-.}"
}

# --- The lock, held as one key, value and comment for each line ---------------

lock_keys=() lock_values=() lock_comments=()

read_lock() {
    [[ -e $LOCK ]] || return 0
    local line number=0 key value comment
    while IFS= read -r line || [[ $line ]]; do
        number=$((number + 1))
        line=${line#$'\xef\xbb\xbf'}
        split_line "${line%$'\r'}" ||
            die "$LOCK, line $number: expected key=value (UTF-8, with LF or CRLF), got: $line"
        case $key in
            '' | folder | platform) ;;
            format | version | source | releases | resolved | sha256 | sha256.*)
                [[ -z $(lock_get "$key") ]] || die "$LOCK, line $number: $key= is given twice; keep one"
                ;;
            *) warn "$LOCK, line $number: ignoring the unknown key '$key'" ;;
        esac
        [[ $key != format || $value == "$LOCK_FORMAT" ]] ||
            die "$LOCK has format $value, which this script cannot read; copy a newer vendor.sh"
        value=$(checked_value "$key" "$value") || die "correct line $number of $LOCK"
        lock_keys+=("$key") lock_values+=("$value") lock_comments+=("$comment")
    done <"$LOCK"
}

# Sets the caller's key, value and comment. A comment or blank line has no key.
split_line() {
    local no_setting='^[[:space:]]*(#[^[:cntrl:]]*)?$'
    local setting='^[[:space:]]*([[:alnum:]_.-]+)[[:space:]]*=([^[:cntrl:]]*)$'
    local quoted=$'^(".*"|\'.*\')$' line=${1//$'\t'/ }
    key='' value='' comment=$1
    [[ ! $line =~ $no_setting ]] || return 0
    [[ $line =~ $setting ]] || return 1
    key=${BASH_REMATCH[1]}
    value=${BASH_REMATCH[2]%% \#*}
    comment=${BASH_REMATCH[2]:${#value}}
    value=${value#"${value%%[! ]*}"}
    value=${value%"${value##*[! ]}"}
    [[ ! $value =~ $quoted ]] || value=${value:1:${#value}-2}
}

# checked_value KEY VALUE: prints the value as the lock spells it, or dies.
checked_value() {
    local value=$2
    local tag='^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$' hash='^[0-9a-f]{64}$' login='^https?://[^/]*@'
    case $1 in
        version | resolved)
            [[ $value =~ $tag ]] || die "'$value' is not a tag of the form vX.Y.Z"
            ;;
        source | releases)
            [[ $value ]] || die "the $1 URL is empty"
            [[ ! $value =~ $login ]] ||
                die "the $1 URL holds a login, which the lock would publish; use a credential helper"
            ;;
        platform) value=$(platform_name "$value") || exit ;;
        folder) value=$(folder_name "$value") || exit ;;
        sha256.*) [[ $value =~ $hash ]] || die "'$value' is not a SHA-256 of 64 lower-case hex digits" ;;
    esac
    printf '%s\n' "$value"
}

# Prints each value of a key once, in order.
lock_get() {
    local i seen=$'\n'
    for i in "${!lock_keys[@]}"; do
        if [[ ${lock_keys[i]} == "$1" && $seen != *$'\n'"${lock_values[i]}"$'\n'* ]]; then
            seen+=${lock_values[i]}$'\n'
        fi
    done
    printf '%s' "${seen#$'\n'}"
}

# lock_set KEY VALUE: adds a folder or platform, and replaces any other value.
lock_set() {
    local key value comment wanted i
    if ! split_line "$1=$2" || [[ $value != "$2" ]]; then
        die "the lock cannot hold the $1 '$2': it has a control character, ' #', or outer spaces or quotes"
    fi
    wanted=$(checked_value "$1" "$2")
    for i in "${!lock_keys[@]}"; do
        [[ ${lock_keys[i]} == "$1" ]] || continue
        if [[ ($1 != folder && $1 != platform) || ${lock_values[i]} == "$wanted" ]]; then
            lock_values[i]=$wanted
            return
        fi
    done
    lock_keys+=("$1") lock_values+=("$wanted") lock_comments+=('')
}

# print_lock TAG FILE...: prints the lock with those files pinned to that tag.
# Comments, unknown keys and the order of settings stay as they were.
print_lock() {
    local tag=$1 i file hash
    shift
    for i in "${!lock_keys[@]}"; do
        case ${lock_keys[i]} in
            # A bare sha256= is bash-mcp-sdk's hash of its one file.
            format | resolved | sha256 | sha256.*) ;;
            '') printf '%s\n' "${lock_comments[i]}" ;;
            *) printf '%s=%s%s\n' "${lock_keys[i]}" "${lock_values[i]}" "${lock_comments[i]}" ;;
        esac
    done
    printf 'format=%s\nresolved=%s\n' "$LOCK_FORMAT" "$tag"
    for file in "$@"; do
        hash=$(sha256_of "$file") || return
        printf 'sha256.%s=%s\n' "${file##*/}" "$hash"
    done
}

# --- Settings -----------------------------------------------------------------

read_arguments() {
    local folder
    while (($#)); do
        case $1 in
            -h | --help)
                usage
                exit 0
                ;;
            --check) checking=1 ;;
            --source=* | --version=* | --platform=* | --releases=*) set_option "${1%%=*}" "${1#*=}" ;;
            --source | --version | --platform | --releases)
                [[ $2 && $2 != --* ]] || die "$1 needs a value; see --help"
                set_option "$1" "$2"
                shift
                ;;
            -*) die "unknown option '$1'; see --help" ;;
            *) lock_set folder "$1" ;;
        esac
        shift
    done
    version=$(lock_get version)
    while IFS= read -r folder; do folders+=("$folder"); done < <(lock_get folder)
}

set_option() {
    if [[ $1 == --platform && $2 == all ]]; then all_platforms=1; else lock_set "${1#--}" "$2"; fi
}

require_settings() {
    local missing=''
    [[ $(lock_get source) ]] || missing+=' --source URL'
    [[ $version ]] || missing+=' --version vX.Y.Z'
    ((${#folders[@]})) || missing+=' DIR...'
    [[ $missing ]] || return 0

    [[ -e $LOCK ]] || die "there is no $LOCK in $PWD; to start one, give$missing"
    [[ -z $(lock_get sha256) ]] ||
        die "$LOCK pins bash-mcp-sdk $version; to switch, give --source URL --version vX.Y.Z DIR..."
    die "$LOCK is incomplete; give$missing"
}

# --- Fetching -----------------------------------------------------------------

fetch_sources() {
    local source path name
    source=$(lock_get source)
    # A git hook exports these, and they would point git at the consumer's repository.
    for name in $(git rev-parse --local-env-vars) GIT_NAMESPACE GIT_QUARANTINE_PATH; do
        [[ $name == GIT_CONFIG_* ]] || unset "$name"
    done
    mkdir "$work/files"
    GIT_DEFAULT_HASH=sha1 private_git init --quiet --bare --template=
    # Not shallow, which plain web servers cannot serve.
    private_git fetch --quiet --no-tags --no-recurse-submodules -- "$source" "refs/tags/$version" ||
        die "could not fetch the tag $version from $source"
    for path in "${SOURCE_PATHS[@]}"; do
        # Unlike a checkout, cat-file never converts line endings.
        private_git cat-file blob "FETCH_HEAD:$path" >"$work/files/${path##*/}" ||
            die "$version of $source has no $path; is that the repository of mcpserver_core?"
        names+=("${path##*/}")
    done
}

# The user's settings still say how to reach the source: logins, proxies and mirrors.
private_git() {
    git --git-dir="$work/git" -c core.hooksPath=/dev/null -c gc.auto=0 -c maintenance.auto=false "$@"
}

fetch_binaries() {
    [[ $all_platforms || $(lock_get platform) ]] || return 0
    local release platform name expected
    release=$(releases_url)/$version
    download "$release/$CHECKSUMS" "$work/$CHECKSUMS"
    [[ -z $all_platforms ]] || add_released_platforms
    for platform in $(lock_get platform); do
        name=mcpserver_core-$platform
        expected=$(released_hash "$name") || die "$release/$CHECKSUMS lists no binary for $platform"
        download "$release/$name" "$work/files/$name"
        [[ $(sha256_of "$work/files/$name") == "$expected" ]] ||
            die "$release/$name does not match its checksum in $CHECKSUMS"
        names+=("$name")
    done
}

add_released_platforms() {
    local platform
    for platform in "${PLATFORMS[@]}"; do
        if released_hash "mcpserver_core-$platform" >/dev/null; then
            lock_set platform "$platform"
        else
            warn "$version has no binary for $platform"
        fi
    done
    [[ $(lock_get platform) ]] || die "$version has no binaries"
}

releases_url() {
    # An SSH port, an alias or a path from the root says nothing of the web site.
    local url host='([[:alnum:]-]+\.[[:alnum:].-]+)'
    local ssh="^ssh://git@$host/([^/~].*)\$" scp="^git@$host:([^/~].*)\$"
    local github='^(ssh://git@ssh\.github\.com(:443)?/|git@ssh\.github\.com:)(.+)$'
    url=$(lock_get releases)
    if [[ -z $url ]]; then
        url=$(lock_get source)
        url=${url%/}
        [[ ! $url =~ $github ]] || url=https://github.com/${BASH_REMATCH[3]}
        if [[ $url =~ $ssh || $url =~ $scp ]]; then url=https://${BASH_REMATCH[1]}/${BASH_REMATCH[2]}; fi
        [[ $url == http://* || $url == https://* ]] ||
            die "cannot tell where $url keeps its binaries; give --releases URL"
        url=${url%.git}/releases/download
    fi
    printf '%s\n' "${url%/}"
}

released_hash() {
    local hash name
    while IFS=$' \t\r' read -r hash name || [[ $hash ]]; do
        if [[ ${name#\*} == "$1" ]]; then
            printf '%s\n' "$hash"
            return
        fi
    done <"$work/$CHECKSUMS"
    return 1
}

download() {
    # A redirect may keep the scheme or go to HTTPS, but never leave HTTPS. --disable skips .curlrc.
    curl --disable --fail --silent --show-error --globoff --location --proto-redir "=https,${1%%:*}" \
        --connect-timeout 30 --speed-limit 1 --speed-time 60 --output "$2" --url "$1" ||
        die "could not download $1; if the binaries are elsewhere, give --releases URL"
}

refuse_changed_release() {
    [[ $(lock_get resolved) == "$version" ]] || return 0
    local name pinned
    for name in "${names[@]}"; do
        pinned=$(lock_get "sha256.$name")
        if [[ $pinned && $pinned != "$(sha256_of "$work/files/$name")" ]]; then
            die "$name of $version has changed since $LOCK pinned it." \
                "Find out why; to accept the change, delete the lock's resolved= line"
        fi
    done
}

# --- Comparing and writing ----------------------------------------------------

# The shim prefers a binary beside it, and refuses one of another version.
warn_of_stray_binaries() {
    local folder platform path fix stamp
    stamp=$(sed -n 's/^_mcp_stamp=//p' "$work/files/mcpserver_core.sh")
    for folder in "${folders[@]}"; do
        for platform in "${PLATFORMS[@]}" ''; do
            path=$folder/mcpserver_core${platform:+-$platform}
            [[ -f $path && ! -e $work/files/${path##*/} ]] || continue
            fix="delete it${platform:+, or give --platform $platform}"
            warn "$path is never updated; $fix"
            if [[ -z $stamp ]] || ! grep -qF -- "$stamp" "$path"; then
                problems+=("$path: not built from $version, yet the shim may run it; $fix")
            fi
        done
    done
}

mode_of() {
    case $1 in
        *.rs | *.lock) echo 644 ;;
        *) echo 755 ;;
    esac
}

# Prints how a vendored file differs from the fetched one, or nothing.
drift_of() {
    local name=${1##*/} pinned
    pinned=$(lock_get "sha256.$name")
    if [[ ! -f $1 ]]; then
        echo missing
    elif cmp -s -- "$1" "$work/files/$name"; then
        [[ -x $1 || $(mode_of "$name") == 644 ]] || echo 'no longer executable'
    elif [[ -z $pinned ]]; then
        echo 'not from this lock'
    elif [[ $(sha256_of "$1") == "$pinned" ]]; then
        echo "behind $version"
    else
        echo edited
    fi
}

check_files() {
    local folder name drift
    for name in "${names[@]}"; do
        for folder in "${folders[@]}"; do
            drift=$(drift_of "$folder/$name")
            [[ -z $drift ]] || problems+=("$folder/$name: $drift")
        done
        if [[ $(lock_get resolved) != "$version" || -z $(lock_get "sha256.$name") ]]; then
            problems+=("$LOCK: has no hash for $name of $version")
        fi
    done
    if ((${#problems[@]})); then
        printf '%s\n' "${problems[@]}" >&2
        die "the vendored files are not $version; run vendor.sh without --check"
    fi
    echo "The vendored files are mcpserver_core $version."
}

# Every new file is first written beside its target, so whatever can fail does
# so before an old file is touched. The lock goes last.
write_files() {
    local folder name drift i targets=() reasons=()
    for folder in "${folders[@]}"; do
        mkdir -p -- "$folder" || die "could not create the folder $folder"
        for name in "${names[@]}"; do
            drift=$(drift_of "$folder/$name")
            [[ -z $drift ]] || stage "$work/files/$name" "$folder/$name" "$drift"
        done
    done
    (cd "$work/files" && print_lock "$version" "${names[@]}") >"$work/$LOCK"
    cmp -s "$work/$LOCK" "$LOCK" || stage "$work/$LOCK" "$LOCK" ''

    trap '' HUP INT QUIT TERM
    for i in "${!staged[@]}"; do
        mv -f -- "${staged[i]}" "${targets[i]}"
    done
    for i in "${!staged[@]}"; do
        printf 'Wrote %s\n' "${targets[i]}${reasons[i]:+ (was ${reasons[i]})}"
    done
    echo "Vendored mcpserver_core $version."
}

# stage FILE TARGET REASON
stage() {
    local copy
    [[ ! -d $2 ]] || die "$2 is a folder; move it away"
    copy=$(mktemp "./$2.XXXXXX") || die "could not write beside $2"
    staged+=("$copy") targets+=("$2") reasons+=("$3")
    cat "$1" >"$copy" || die "could not write $2"
    chmod "$(mode_of "$2")" "$copy"
}

clean_up() {
    [[ -z $work ]] || rm -rf -- "$work" "${staged[@]}"
}

# mcpserver_core's own scripts source this file for its functions.
if [[ ${BASH_SOURCE[0]:-$0} == "$0" ]]; then
    main "$@"
fi
