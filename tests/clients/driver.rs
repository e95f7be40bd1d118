//! Works an official client by remote control, so that each test is written once for all of them.
//!
//! A program in `drivers/` takes one JSON argument: the server's `command`, `args` and `env` or else its `url` and
//! `token`, whether to speak the `modern` era, and whether to show `forms`. Lines both ways are `[word, detail]`.
//!
//! | Order | Events |
//! |---|---|
//! | (start) | `connected`, with the revision |
//! | `list` | `tools` |
//! | `call`, with its params | any `progress`; then `result`, or `refused` with the error's code |
//! | `cancel` | `cancelled`, for the last call |
//! | `read`, `prompt` or `complete`, with its params | `result` or `refused` |
//! | `templates` or `prompts` | `result`, with that list |
//! | `answer`, with the result for the open question | |
//! | (EOF) | `closed` |
//!
//! At any time, `changed` reports a changed list, and `fault` something that the client objects to.
//! With `forms`, `asked` reports a question's params. The SDK itself does any retry that follows.

use crate::installed;
use crate::support::{Gateway, ROOT, Scratch, Server};
use serde_json::{Value, json};
use std::ffi::{OsStr, OsString};
use std::process::Command;

#[derive(Clone, Copy, Debug)]
pub enum Sdk {
    TypeScript1,
    TypeScript2,
    Python,
    Rust,
}

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Stdio,
    /// Through the gateway, with a bearer token.
    Http,
}

/// Each revision over each transport.
pub fn cases<'a>(revisions: &[&'a str]) -> Vec<(&'a str, Transport)> {
    revisions.iter().flat_map(|&revision| [(revision, Transport::Stdio), (revision, Transport::Http)]).collect()
}

/// An installed client, and the era that it is to speak.
pub struct Driver {
    argv: Vec<OsString>,
    modern: bool,
    forms: bool,
    transport: Transport,
}

impl Driver {
    /// None after a skip.
    pub fn find(sdk: Sdk, modern: bool) -> Option<Driver> {
        let typescript = |major: &str| {
            let script = installed("typescript-client.mjs")?;
            Some(vec!["node".into(), "--preserve-symlinks-main".into(), script.into(), major.into()])
        };
        let argv = match sdk {
            Sdk::TypeScript1 => typescript("1")?,
            Sdk::TypeScript2 => typescript("2")?,
            Sdk::Python => {
                vec![
                    installed("venv/bin/python")?.into(),
                    format!("{ROOT}/tests/clients/drivers/python_client.py").into(),
                ]
            }
            Sdk::Rust => vec![installed("cargo/debug/rmcp-client")?.into()],
        };
        Some(Driver { argv, modern, forms: false, transport: Transport::Stdio })
    }

    /// Declares elicitation. The Rust client then has no `cancel`, and the TypeScript ones no `progress`.
    pub fn with_forms(self) -> Driver {
        Driver { forms: true, ..self }
    }

    pub fn over(self, transport: Transport) -> Driver {
        Driver { transport, ..self }
    }

    /// Has the client, or a gateway, start `server` in the scratch folder.
    pub fn connect<'a>(&self, scratch: &'a Scratch, server: &Command) -> Client<'a> {
        let text = |text: &OsStr| text.to_str().unwrap().to_owned();
        let gateway = matches!(self.transport, Transport::Http)
            .then(|| Gateway::start(scratch, &mut Gateway::command(scratch, &[], server)));
        let mut setup = match &gateway {
            Some(gateway) => json!({"url": gateway.url(), "token": gateway.stdout().trim()}),
            None => json!({
                "command": text(server.get_program()),
                "args": server.get_args().map(text).collect::<Value>(),
                "env": server.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))).collect::<Value>(),
            }),
        };
        (setup["modern"], setup["forms"]) = (self.modern.into(), self.forms.into());
        let mut command = scratch.command(&self.argv[0]);
        command.args(&self.argv[1..]).arg(setup.to_string());
        // rmcp passes its whole environment on, and only the server's own entry is to choose a helper.
        command.env_remove("MCP_CORE_BIN");
        let mut client = Client { scratch, driver: Server::start(&mut command), gateway, revision: Value::Null };
        client.revision = client.expect("connected");
        client
    }
}

pub struct Client<'a> {
    pub scratch: &'a Scratch,
    pub revision: Value,
    driver: Server,
    gateway: Option<Gateway>,
}

impl Client<'_> {
    #[track_caller]
    pub fn order(&mut self, order: &str, detail: Value) {
        self.driver.send(json!([order, detail]));
    }

    /// The result of an order that asks no question.
    #[track_caller]
    pub fn fetch(&mut self, order: &str, detail: Value) -> Value {
        self.order(order, detail);
        self.expect("result")
    }

    #[track_caller]
    pub fn tool_names(&mut self) -> Vec<String> {
        self.order("list", Value::Null);
        self.expect("tools").as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn start_call(&mut self, tool: &str, arguments: Value) {
        self.order("call", json!({"name": tool, "arguments": arguments}));
    }

    /// The result, in the shape of a reply, as `support::text` and `support::error_text` take it.
    #[track_caller]
    pub fn reply(&mut self) -> Value {
        json!({"result": self.expect("result")})
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.start_call(tool, arguments);
        self.reply()
    }

    #[track_caller]
    pub fn cancel(&mut self) {
        self.order("cancel", Value::Null);
        self.expect("cancelled");
    }

    /// The detail of the very next event, so that nothing stray goes unseen.
    #[track_caller]
    pub fn expect(&mut self, event: &str) -> Value {
        let line = self.driver.line();
        let (name, detail): (String, Value) = serde_json::from_str(&line).unwrap();
        assert_eq!(name, event, "{line:.1000}");
        detail
    }

    /// Closes in the client's own way, which must leave no process and no file.
    #[track_caller]
    pub fn close(mut self) {
        self.driver.close_input();
        self.expect("closed");
        self.driver.finish();
        self.gateway.iter_mut().for_each(Gateway::stop);
        self.scratch.assert_nothing_left();
    }
}
