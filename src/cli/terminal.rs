//! Runs one invocation for a person: its progress goes to stderr, and its questions to the terminal.

use super::flags;
use crate::catalog::call::Terms;
use crate::catalog::result::Answer;
use crate::dispatch::{Engine, Event, Handler};
use crate::exec::question::{Question, Reply};
use crate::mcp::{self, MAX_REPLY};
use crate::sys::{self, Poll};
use crate::util::{json, log, text};
use serde_json::{Map, Value, json};
use std::fs::File;
use std::io::IsTerminal;

pub struct Person {
    /// We have no controlling terminal, so this is the script's stdin or stderr.
    terminal: Option<File>,
    /// From `--yes` or `--no`.
    confirmation: Option<bool>,
}

impl Person {
    pub fn new(confirmation: Option<bool>) -> Person {
        Person { terminal: [0, 2].into_iter().flat_map(sys::duplicate).find(File::is_terminal), confirmation }
    }

    pub fn terms(&self) -> Terms {
        let can_answer = self.terminal.is_some() || self.confirmation.is_some();
        let capabilities =
            ["elicitation", "elicitation.form"].into_iter().filter(|_| can_answer).map(Into::into).collect();
        Terms { max_reply_bytes: MAX_REPLY, wants_progress: true, capabilities }
    }

    /// None if a signal came first.
    pub fn invoke(&self, engine: &mut Engine, handler: Handler, arguments: Value) -> Option<Answer> {
        let id = engine.dispatcher.submit(handler, arguments);
        loop {
            for (_, event) in engine.next_events().into_iter().filter(|(from, _)| *from == id) {
                match event {
                    Event::Progress(step) => log::raw(format!("{step}\n")),
                    Event::Log(level, message) => log::raw(format!("[{}] {message}\n", level.name())),
                    Event::Ask(Question { requests, .. }) => {
                        let results = requests
                            .iter()
                            .map(|(key, request)| Ok((key.clone(), self.answer(engine, &request["params"])?)));
                        let reply = results
                            .collect::<Result<_, &str>>()
                            .map_or_else(|cause| Reply::Failed(cause.into()), Reply::Results);
                        engine.dispatcher.answer(id, reply);
                    }
                    Event::ResourceChanged(_) | Event::Withdrawn => {}
                    Event::Ended(answer) => return answer,
                }
            }
        }
    }

    fn answer(&self, engine: &mut Engine, params: &Value) -> Result<Value, &'static str> {
        let form = params.get("requestedSchema").ok_or("on the command line, only forms can be answered")?;
        let (message, fields) =
            (json::plain(&params["message"]), form["properties"].as_object().cloned().unwrap_or_default());
        if self.confirmation == Some(false) {
            return Ok(json!({"action": "decline"}));
        } else if fields.is_empty() && self.confirmation == Some(true) {
            return Ok(json!({"action": "accept"}));
        }
        let terminal = self.terminal.as_ref().ok_or("there is no terminal to ask on; --yes confirms without one")?;
        // A model's text must not be able to redraw the question.
        let shown = |text: &str| text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
        let mut prompt = |text: String| read_line(engine, terminal, shown(&text));
        if fields.is_empty() {
            let is_yes =
                prompt(format!("{message} [y/N] ")).map(|line| ["y", "yes"].contains(&&*line.trim().to_lowercase()));
            return Ok(json!({"action": is_yes.map_or("cancel", |is_yes| if is_yes { "accept" } else { "decline" })}));
        }
        let (mut content, mut heading) = (Map::new(), format!("{message}\n"));
        for ((name, field), (synopsis, help)) in fields.iter().zip(flags::describe(form)) {
            let question = format!("{}{} {help}", std::mem::take(&mut heading), synopsis.trim_start_matches('-'));
            let Some(line) = prompt(format!("{}: ", question.trim_end())) else {
                return Ok(json!({"action": "cancel"}));
            };
            let value = match (field["type"].as_str(), line.as_str()) {
                (_, "") => continue,
                (Some("boolean"), "y" | "yes" | "n" | "no") => line.starts_with('y').into(),
                (Some("array"), _) => line.split(',').map(str::trim).collect(),
                _ => line.into(),
            };
            content.insert(name.clone(), value);
        }
        Ok(json!({"action": "accept", "content": content}))
    }
}

/// None at the end of the input, or if a signal comes first.
fn read_line(engine: &mut Engine, mut terminal: &File, prompt: String) -> Option<String> {
    if std::io::Write::write_all(&mut terminal, prompt.as_bytes()).is_err() {
        log::raw(prompt);
    }
    let mut bytes = Vec::new();
    while !bytes.ends_with(b"\n") {
        let mut poll = Poll::new();
        poll.read(terminal);
        engine.sleep_without_jobs(&mut poll);
        if engine.dispatcher.is_stopping() || poll.can_read(terminal) && !mcp::read_more(terminal, &mut bytes) {
            return None;
        }
    }
    Some(text::decode(&bytes).trim_end_matches(['\r', '\n']).into())
}
