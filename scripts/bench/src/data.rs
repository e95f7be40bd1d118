//! The contents of the files that the tools read, from which the right answers also follow.

pub const MEGABYTE: usize = 1_000_000;

/// About 1 KB, 64 KB and 4 MB.
pub const LOG_LINES: [usize; 3] = [SMALL_LOG, MEDIUM_LOG, LARGE_LOG];
pub const SMALL_LOG: usize = 20;
pub const MEDIUM_LOG: usize = 1000;
pub const LARGE_LOG: usize = 64_000;

pub const IMAGE_BYTES: [usize; 2] = [1000, 4 * MEGABYTE];
pub const NAMES: usize = 10_000;

pub fn log_name(lines: usize) -> String {
    format!("{lines}.log")
}

pub fn log(lines: usize) -> String {
    (0..lines).map(|n| format!("{n}\t{}\n", log_entry(n))).collect()
}

/// It has the quotes and accents that JSON has to look at.
pub fn log_entry(n: usize) -> String {
    format!("GET \"/café/{}\" answered in {} ms, from the cache", n * 7919, n % 97)
}

pub fn image_name(bytes: usize) -> String {
    format!("{bytes}.png")
}

/// A PNG's signature, then noise.
pub fn image(bytes: usize) -> Vec<u8> {
    let noise = (0u32..).map(|n| n.wrapping_mul(2_654_435_761).to_be_bytes()[0]);
    b"\x89PNG\r\n\x1a\n".iter().copied().chain(noise).take(bytes).collect()
}

/// The candidates for completion.
pub fn names() -> impl Iterator<Item = String> {
    (0..NAMES).map(|n| format!("user{n:04}"))
}

/// The name of an empty file, below a folder that holds a hundred.
pub fn note(n: usize) -> (String, String) {
    (format!("notes/{}", n / 100), format!("note {n}.md"))
}

/// 500 functions of ten lines.
pub fn library() -> String {
    let function = |n| {
        format!(
            r#"helper_{n}() {{
    local path=$1 limit=${{2:-{n}}} line count=0
    [[ -r $path ]] || {{ echo "cannot read $path" >&2; return 1; }}
    while IFS= read -r line && ((count++ < limit)); do
        case $line in
            '#'* | '') continue ;;
            *) printf '%s: %s\n' "${{path##*/}}" "$line" ;;
        esac
    done <"$path"
}}
"#
        )
    };
    (0..500).map(function).collect()
}
