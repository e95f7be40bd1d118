//! Carries a question from a process of a call to the running helper, and the reply back.
//!
//! Both go by file. The asker waits on a FIFO of its own, so any number can wait at once.

use crate::shell::Caller;
use crate::sys::{self, Poll};
use crate::util::{files, json};
use serde_json::{Map, Value, json};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub struct Question {
    /// By key, each a `method` and its `params`.
    pub requests: Map<String, Value>,
    /// Whether the author wrote the requests, and so chose to need what they need.
    pub is_general: bool,
}

pub enum Reply {
    /// Under the requests' keys.
    Results(Map<String, Value>),
    /// The person said no, in a way that gave no result.
    Refused,
    /// Why there is no answer.
    Failed(String),
}

/// A process that waits for its reply.
pub struct Asker {
    fifo: File,
    file: PathBuf,
}

/// Blocks until there is a reply, or the call has ended.
pub fn ask(caller: &Caller, Question { requests, is_general }: Question) -> io::Result<Reply> {
    let key = sys::random();
    let (file, fifo_path) = paths(&caller.call_dir, key);
    fs::write(&file, json::text(&json!({"requests": requests, "is_general": is_general})))?;
    sys::make_fifo(&fifo_path)?;
    let fifo = File::options().read(true).write(true).open(&fifo_path)?;
    caller.announce_question(key)?;
    while sys::unread(&fifo) == 0 {
        fs::metadata(&fifo_path)?;
        let mut poll = Poll::new();
        poll.read(&fifo);
        poll.until(Some(Instant::now() + Duration::from_secs(1)));
        poll.sleep();
    }
    let reply = json::parse(fs::read(&file)?).unwrap_or_default();
    [file, fifo_path].iter().try_for_each(fs::remove_file)?;
    Ok(match (reply["results"].as_object(), reply["failed"].as_str()) {
        (Some(results), _) => Reply::Results(results.clone()),
        _ if reply["refused"] == true => Reply::Refused,
        (_, cause) => Reply::Failed(cause.unwrap_or("its answer could not be read").into()),
    })
}

impl Asker {
    /// None if it has gone already.
    pub fn find(call_dir: &Path, key: u64) -> Option<(Asker, Question)> {
        let (file, fifo) = paths(call_dir, key);
        let fifo = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(fifo).ok()?;
        let (mut stored, asker) = (fs::read(&file).ok().and_then(|text| json::parse(text).ok()), Asker { fifo, file });
        let Some(Value::Object(requests)) =
            stored.as_mut().and_then(|stored| stored.get_mut("requests")).map(Value::take)
        else {
            asker.reply(Reply::Failed("the question could not be read".into()));
            return None;
        };
        Some((asker, Question { requests, is_general: stored?["is_general"] == true }))
    }

    pub fn is_gone(&self) -> bool {
        sys::has_no_reader(&self.fifo)
    }

    pub fn reply(mut self, reply: Reply) {
        let reply = match reply {
            Reply::Results(results) => json!({"results": results}),
            Reply::Refused => json!({"refused": true}),
            Reply::Failed(cause) => json!({"failed": cause}),
        };
        // Without the file, the asker fails.
        let _ = files::write_private(&self.file, json::text(&reply).as_bytes());
        let _ = self.fifo.write(b"!");
    }
}

fn paths(call_dir: &Path, key: u64) -> (PathBuf, PathBuf) {
    (call_dir.join(format!("question.{key}")), call_dir.join(format!("asker.{key}")))
}
