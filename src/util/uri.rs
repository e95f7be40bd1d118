//! The little of RFC 3986 that `$id`, `$ref` and `file:` addresses need.

/// The base of a schema with no `$id`.
pub const NAMELESS: &str = "schema:/";

/// Resolves a reference, which has no fragment, against an absolute base.
pub fn resolve(base: &str, reference: &str) -> String {
    if reference.split('/').next().is_some_and(|first| first.contains(':')) {
        return reference.to_owned();
    }
    let (scheme, rest) = base.split_once(':').unwrap_or(("", base));
    if reference.starts_with("//") {
        return format!("{scheme}:{reference}");
    }
    let host = rest.strip_prefix("//").map_or(0, |rest| 2 + rest.find('/').unwrap_or(rest.len()));
    let (host, path) = rest.split_at(host);
    let folder = path.rsplit_once('/').filter(|_| !reference.starts_with('/'));
    let joined = format!("{}/{}", folder.map_or("", |(folder, _)| folder), reference.trim_start_matches('/'));
    let mut segments = Vec::new();
    for segment in joined.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    format!("{scheme}:{host}/{}", segments.join("/"))
}

pub fn decode(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

pub fn encode(path: &[u8]) -> String {
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.iter().map(encode).collect()
}

/// None unless every escape is whole, and the result is UTF-8.
pub fn decode_strictly(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).filter(|(digits, _)| !digits.starts_with('+'))?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}
