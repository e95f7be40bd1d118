//! Media types, and bytes as JSON can hold them.

use serde_json::{Value, json};
use std::path::Path;

const TYPES: &str = "png=image/png jpg=image/jpeg jpeg=image/jpeg gif=image/gif webp=image/webp \
    svg=image/svg+xml bmp=image/bmp wav=audio/wav mp3=audio/mpeg ogg=audio/ogg flac=audio/flac \
    m4a=audio/mp4 txt=text/plain log=text/plain md=text/markdown csv=text/csv html=text/html \
    css=text/css js=text/javascript json=application/json xml=application/xml \
    yaml=application/yaml yml=application/yaml pdf=application/pdf zip=application/zip gz=application/gzip";

pub fn type_by_name(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?.to_str()?.to_lowercase();
    TYPES.split(' ').filter_map(|pair| pair.split_once('=')).find(|(key, _)| *key == extension).map(|(_, mime)| mime)
}

/// A resource's contents: text if they are UTF-8, and else a blob. The bytes overrule a `named` type of image.
pub fn contents(uri: &str, bytes: Vec<u8>, named: Option<&str>) -> Value {
    let is_checkable =
        |mime: &&str| matches!(mime.strip_prefix("image/"), Some("png" | "jpeg" | "jpg" | "gif" | "webp"));
    let mime = named.filter(|mime| !is_checkable(mime)).or(image_type(&bytes));
    let text =
        if bytes.contains(&0) { Err(bytes) } else { String::from_utf8(bytes).map_err(|error| error.into_bytes()) };
    let (plain, key, content) = match text {
        Ok(text) => ("text/plain", "text", text),
        Err(bytes) => ("application/octet-stream", "blob", base64(&bytes)),
    };
    let mut contents = json!({"uri": uri, "mimeType": mime.unwrap_or(plain)});
    contents[key] = content.into();
    contents
}

pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// The four types that every model takes, by their first bytes.
pub fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        // A GIF's signature is plain text, but no GIF is free of NULs.
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', rest @ ..] if rest.contains(&0) => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = |&[first, second, third]: &[u8; 3]| {
        let bits = u32::from_be_bytes([0, first, second, third]) as usize;
        [18, 12, 6, 0].map(|shift| DIGITS[bits >> shift & 63])
    };
    let (triples, rest) = bytes.as_chunks();
    let mut text = Vec::with_capacity(triples.len() + 1);
    text.extend(triples.iter().map(digits));
    if !rest.is_empty() {
        let mut last = digits(&std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        last[rest.len() + 1..].fill(b'=');
        text.push(last);
    }
    String::from_utf8(text.into_flattened()).unwrap_or_default()
}
