//! `mcp_attach`: a file becomes a content block, kept in the call's directory until the call ends.

use crate::util::{json, media, text, uri};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One block of JSON on each line.
const FILE: &str = "attachments";
/// More than any reply holds.
const TOO_MUCH: u64 = 10 << 20;
/// With no `call_dir` there is no call, and the file is only checked.
pub fn add(call_dir: Option<&Path>, path: &Path, mime: Option<&str>, uri: Option<&str>) -> Result<(), String> {
    if path == Path::new("/dev/stdin") || path == Path::new("/dev/fd/0") {
        return Err("cannot read stdin; give a file, or <(command)".into());
    }
    let bytes =
        read_start(path).map_err(|error| format!("cannot read {}: {}", path.display(), text::reason(&error)))?;
    let line = json::text(&block(path, bytes, mime, uri)) + "\n";
    let refusal =
        format!("{} is too large to attach; a reply holds under 10 MiB, and base64 adds a third.", path.display());
    let fits = (line.len() as u64) < TOO_MUCH;
    if let Some(call_dir) = call_dir {
        // A refusal is recorded too, so that it fails the call whatever the tool does next.
        let line = if fits { line } else { json::text(&refusal.as_str().into()) + "\n" };
        append(call_dir, &line)?;
    }
    if fits { Ok(()) } else { Err(refusal) }
}

/// `mcp_message`. In the file, a message is a block within a role.
pub fn add_message(call_dir: Option<&Path>, role: &str, text: &str) -> Result<(), String> {
    if !matches!(role, "user" | "assistant") {
        return Err(format!("the role must be user or assistant, not {}", text::clip(role, 80)));
    }
    let line = json::text(&json!({"role": role, "content": {"type": "text", "text": text}})) + "\n";
    call_dir.map_or(Ok(()), |call_dir| append(call_dir, &line))
}

fn append(call_dir: &Path, line: &str) -> Result<(), String> {
    let file = File::options().append(true).create(true).open(call_dir.join(FILE));
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .map_err(|error| format!("cannot keep it: {}", text::reason(&error)))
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

fn block(path: &Path, bytes: Vec<u8>, mime: Option<&str>, uri: Option<&str>) -> Value {
    let named = mime.or(media::type_by_name(path));
    // A host passes an image on to its model, which refuses the whole conversation if the type is wrong.
    match (media::image_type(&bytes).filter(|_| mime.is_none_or(|mime| mime.starts_with("image/"))), named) {
        (Some(mime), _) => json!({"type": "image", "data": media::base64(&bytes), "mimeType": mime}),
        (_, Some(mime)) if mime.starts_with("audio/") => {
            json!({"type": "audio", "data": media::base64(&bytes), "mimeType": mime})
        }
        _ => {
            let own = || {
                format!(
                    "file://{}",
                    uri::encode(std::path::absolute(path).unwrap_or(path.into()).as_os_str().as_bytes())
                )
            };
            json!({"type": "resource", "resource": media::contents(&uri.map_or_else(own, Into::into), bytes, named)})
        }
    }
}
