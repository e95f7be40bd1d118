//! Bash's own syntax. No outside text reaches its parser except through `quote`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One word that expands to exactly these bytes, none of which may be NUL.
///
/// The word is printable ASCII and newlines, so no locale can change how it parses.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'&' | b'('..=b'~' | b'\n');
    let needs_escapes = !text.iter().all(is_plain);
    let mut word = String::with_capacity(text.len() + 3);
    word += if needs_escapes { "$'" } else { "'" };
    for &byte in text {
        if is_plain(&byte) && !(needs_escapes && byte == b'\\') {
            word.push(byte.into());
        } else {
            word.push('\\');
            word.extend([6, 3, 0].map(|shift| char::from(b'0' + (byte >> shift & 7))));
        }
    }
    word + "'"
}

pub fn quote_path(path: &Path) -> String {
    quote(path.as_os_str().as_bytes())
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub struct Attributes {
    /// As `declare` spells them.
    pub(super) flags: String,
    pub is_set: bool,
}

impl Attributes {
    pub fn is_read_only(&self) -> bool {
        self.flags.contains('r')
    }

    pub fn is_exported(&self) -> bool {
        self.flags.contains('x')
    }
}

/// Each variable in what `declare -p` printed.
pub fn attributes(listing: &str) -> Vec<(String, Attributes)> {
    // A value may hold newlines, and so lines that look like declarations.
    let (mut quote, mut is_escaped, mut previous) = (None, false, ' ');
    let ends_declaration = |c: char| {
        match (quote, c) {
            _ if std::mem::take(&mut is_escaped) => {}
            (None | Some('"' | '$'), '\\') => is_escaped = true,
            (None, '\'') if previous == '$' => quote = Some('$'),
            (None, '\'' | '"') => quote = Some(c),
            (Some('\'' | '$'), '\'') | (Some('"'), '"') => quote = None,
            _ => {}
        }
        previous = c;
        quote.is_none() && c == '\n'
    };
    let parse = |line| {
        let (flags, rest) = str::strip_prefix(line, "declare -")?.split_once(' ')?;
        Some((rest.split('=').next()?.into(), Attributes { flags: flags.into(), is_set: rest.contains('=') }))
    };
    listing.split(ends_declaration).filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_is_ascii_and_has_no_bare_apostrophe() {
        let cases: [(&[u8], &str); 5] = [
            (b"", "''"),
            (b"$(x) \\ \"\n", "'$(x) \\ \"\n'"),
            (b"it's", r"$'it\047s'"),
            (b"\\\t1", r"$'\134\0111'"),
            (b"\xc3\xa9\xff", r"$'\303\251\377'"),
        ];
        for (text, word) in cases {
            assert_eq!(quote(text), word);
        }
    }

    #[test]
    fn a_value_cannot_pass_for_a_declaration() {
        let listing = "declare -i n=\"1\"\ndeclare -- s=\"a\\\"\ndeclare -r fake=1\"\n\
            declare -a t=$'\\'\ndeclare -A fake'\ndeclare -x last\n";
        let read = attributes(listing).into_iter().map(|(name, it)| format!("{name} {} {}", it.flags, it.is_set));
        assert_eq!(read.collect::<Vec<_>>(), ["n i true", "s - true", "t a true", "last x false"]);
    }
}
