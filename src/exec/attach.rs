//! `mcp_attach`: a file becomes a content block, kept in the call's directory until the call ends.

use crate::util::{json, text, uri};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One block of JSON on each line.
const FILE: &str = "attachments";
/// More than any reply holds.
const TOO_MUCH: u64 = 10 << 20;
const TYPES: &str = "png=image/png jpg=image/jpeg jpeg=image/jpeg gif=image/gif webp=image/webp \
    svg=image/svg+xml bmp=image/bmp wav=audio/wav mp3=audio/mpeg ogg=audio/ogg flac=audio/flac \
    m4a=audio/mp4 txt=text/plain log=text/plain md=text/markdown csv=text/csv html=text/html \
    css=text/css js=text/javascript json=application/json xml=application/xml \
    yaml=application/yaml yml=application/yaml pdf=application/pdf zip=application/zip gz=application/gzip";

/// With no `call_dir` there is no call, and the file is only checked.
pub fn add(call_dir: Option<&Path>, path: &Path, mime: Option<&str>) -> Result<(), String> {
    if path == Path::new("/dev/stdin") || path == Path::new("/dev/fd/0") {
        return Err("cannot read stdin; give a file, or <(command)".into());
    }
    let bytes =
        read_start(path).map_err(|error| format!("cannot read {}: {}", path.display(), text::reason(&error)))?;
    let line = json::text(&block(path, bytes, mime)) + "\n";
    let refusal =
        format!("{} is too large to attach; a reply holds under 10 MiB, and base64 adds a third.", path.display());
    let fits = (line.len() as u64) < TOO_MUCH;
    if let Some(call_dir) = call_dir {
        // A refusal is recorded too, so that it fails the call whatever the tool does next.
        let line = if fits { line } else { json::text(&refusal.as_str().into()) + "\n" };
        let file = File::options().append(true).create(true).open(call_dir.join(FILE));
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(|error| format!("cannot keep the file: {}", text::reason(&error)))?;
    }
    if fits { Ok(()) } else { Err(refusal) }
}

pub fn read(call_dir: &Path) -> Vec<u8> {
    read_start(&call_dir.join(FILE)).unwrap_or_default()
}

/// The blocks in what `read` returned, if they fit in `room` bytes.
pub fn collect(attached: &[u8], room: usize) -> Result<Vec<Value>, String> {
    if attached.len() > room {
        return Err("its attachments are too large to fit in a reply, which holds under 10 MiB.".into());
    }
    let blocks = json::parse_some(attached, usize::MAX).map_err(|_| "an attachment was not written whole.")?;
    match blocks.iter().find_map(Value::as_str) {
        Some(refusal) => Err(refusal.into()),
        None => Ok(blocks),
    }
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(TOO_MUCH).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn block(path: &Path, bytes: Vec<u8>, mime: Option<&str>) -> Value {
    let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    let known =
        TYPES.split(' ').filter_map(|pair| pair.split_once('=')).find(|(key, _)| Some(*key) == extension.as_deref());
    let named = mime.or(known.map(|(_, mime)| mime));
    // A host passes an image on to its model, which refuses the whole conversation if the type is wrong.
    let image = image_type(&bytes).filter(|_| mime.is_none_or(|mime| mime.starts_with("image/")));
    match (image, named) {
        (Some(mime), _) => return json!({"type": "image", "data": base64(&bytes), "mimeType": mime}),
        (_, Some(mime)) if mime.starts_with("audio/") => {
            return json!({"type": "audio", "data": base64(&bytes), "mimeType": mime});
        }
        _ => {}
    }
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let is_false = |mime: &&str| {
        ["png", "jpeg", "jpg", "gif", "webp"].iter().any(|kind| mime.strip_prefix("image/") == Some(kind))
    };
    let plain = if text.is_some() { "text/plain" } else { "application/octet-stream" };
    let mime = named.filter(|mime| !is_false(mime)).unwrap_or(plain);
    let address = uri::encode(std::path::absolute(path).unwrap_or(path.into()).as_os_str().as_bytes());
    let (member, content) = text.map_or_else(|| ("blob", base64(&bytes)), |text| ("text", text.to_owned()));
    json!({"type": "resource", "resource": {"uri": format!("file://{address}"), "mimeType": mime, member: content}})
}

/// The four types that every model takes, by their first bytes.
fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        // A GIF's signature is plain text, but no GIF is free of NULs.
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', rest @ ..] if rest.contains(&0) => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let mut text = String::with_capacity(bytes.len().div_ceil(3) * 4);
    for chunk in bytes.chunks(3) {
        let bits = chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
        text.extend(
            (0..4).map(|at| if at <= chunk.len() { char::from(DIGITS[bits >> (18 - 6 * at) & 63]) } else { '=' }),
        );
    }
    text
}
