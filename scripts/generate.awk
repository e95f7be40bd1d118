# Prints src/ as one Rust file, for generate.sh, which sets `version` and `wire`.

BEGIN {
    print "// @generated from src/ by scripts/generate.sh. Edit those files, not this one.\n"
    while ((getline line < "src/main.rs") > 0 && line ~ /^\/\/!/) print line
    close("src/main.rs")
    print "//!\n//! Its parts, in order. Each folder uses only those after it.\n//!\n//! ```text"
    print_map("src/main.rs", "")
    print "//! ```\n\n// A first start builds this file with the script, the manifest and the locked versions below.\n//"
    while ((getline line < "src/shell/build.sh") > 0) if (line !~ /^(# shellcheck.*)?$/) print "//build " line
    print "//"
    print_manifest()
    print "//"
    print_locked()
    print_module("src/main.rs", "")
}

function folder_of(file) {
    sub(/[^\/]*$/, "", file)
    return file
}

# The name in a line such as `pub mod name;`, or nothing.
function module_name(line) {
    if (line !~ /^(pub )?mod [a-z_]+;$/) return ""
    gsub(/^(pub )?mod |;$/, "", line)
    return line
}

function module_file(parent, name,    file, line) {
    file = folder_of(parent) name ".rs"
    if ((getline line < file) < 0) return folder_of(parent) name "/mod.rs"
    close(file)
    return file
}

# Each module, with the first line of its documentation.
function print_map(file, indent,    line, name, child, summary) {
    while ((getline line < file) > 0) {
        if ((name = module_name(line)) == "") continue
        child = module_file(file, name)
        getline summary < child
        close(child)
        printf "//! %-18s%s\n", indent name, substr(summary, 5)
        print_map(child, indent "  ")
    }
    close(file)
}

# Unit tests come last in their file, and are left out.
function print_module(file, indent,    line, name, is_header) {
    is_header = (indent == "")
    while ((getline line < file) > 0 && line != "#[cfg(test)]") {
        if (is_header && line ~ /^\/\/!/) continue
        is_header = 0
        sub(/env!\("CARGO_PKG_VERSION"\)/, "\"" version "\"", line)
        sub(/@WIRE@/, wire, line)
        if ((name = module_name(line)) != "") {
            print indent substr(line, 1, length(line) - 1) " {"
            print_module(module_file(file, name), indent "    ")
            print indent "}\n"
        } else if (match(line, /include_str!\("[^"]*"\)/)) {
            print_embedded(indent substr(line, 1, RSTART - 1),
                folder_of(file) substr(line, RSTART + 14, RLENGTH - 16), substr(line, RSTART + RLENGTH))
        } else {
            print indent line
        }
    }
    close(file)
}

function print_embedded(before, file, after,    line) {
    printf "%sr##\"", before
    while ((getline line < file) > 0) print line
    close(file)
    print "\"##" after
}

function print_manifest(    line, section) {
    while ((getline line < "Cargo.toml") > 0) {
        if (line ~ /^\[/) section = line
        if (line == "" || line ~ /^#/) continue
        if (section == "[dependencies]" && line != section) needed[substr(line, 1, index(line, " ") - 1)]
        if (section == "[dependencies]" || section == "[[bin]]" ||
            section == "[package]" && line ~ /^(\[|name |edition |rust-version )/) print "//manifest " line
    }
    print "//manifest [workspace]"
    print "//manifest # A host is waiting. This builds in well under half the time of the release's profile."
    print "//manifest [profile]"
    print "//manifest release = { opt-level = 2, lto = \"off\", panic = \"abort\", strip = true }"
}

# The packages that the dependencies reach, which leaves out those of the tests.
function print_locked(    line, quoted, count, names, entries, uses, rounds, at, each, used) {
    while ((getline line < "Cargo.lock") > 0) {
        split(line, quoted, "\"")
        if (line ~ /^name = /) names[++count] = quoted[2]
        else if (line ~ /^(version|checksum) = /) entries[count] = entries[count] " " quoted[2]
        else if (line ~ /^ "/) uses[count] = uses[count] " " quoted[2]
    }
    for (rounds = count; rounds > 0; rounds--)
        for (at = 1; at <= count; at++)
            if (names[at] in needed) for (each = split(uses[at], used, " "); each > 0; each--) needed[used[each]]
    for (at = 1; at <= count; at++) if (names[at] in needed) print "//locked " names[at] entries[at]
}
