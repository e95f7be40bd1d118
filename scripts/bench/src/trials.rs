//! The kinds of sample, apart from HTTP. Each checks its answer, and gives milliseconds unless it says so.

use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::exchange::Exchange;
use crate::measure::Trial;
use crate::process::{Launch, Process, poll_until};
use crate::protocol::{Era, Session, notification, result_of};
use crate::stdio::Client;
use crate::{Result, calls, procfs};

/// Long enough for a server to finish what it put off until after its reply.
const SETTLE: Duration = Duration::from_millis(50);

/// One request to a running server.
pub fn served(launch: &Launch, era: Era, exchange: Exchange) -> Result<Trial> {
    let mut client = Client::connect(launch, Session::new(era, exchange.detour.as_ref()))?;
    Ok(Box::new(move || client.time(&exchange).map(millis)))
}

/// Many requests sent at once.
pub fn burst(launch: &Launch, exchanges: Vec<Exchange>) -> Result<Trial> {
    let mut client = connect(launch)?;
    Ok(Box::new(move || client.time_together(&exchanges).map(millis)))
}

/// From starting a server, through the handshake, to a trivial call's result.
pub fn first_result(launch: &Launch) -> Result<Trial> {
    let launch = launch.clone();
    Ok(Box::new(move || {
        let start = Instant::now();
        let mut client = connect(&launch)?;
        let handshake = start.elapsed();
        Ok(millis(handshake + client.time(&calls::greet())?))
    }))
}

/// Seconds to the first result, for a server that has only the helper's source and an empty cache.
pub fn first_build(launch: &Launch) -> Result<Trial> {
    let cache = launch.folder.join("cache");
    let mut launch = launch.clone().with("XDG_CACHE_HOME", cache.display()).with("MCP_CORE_BIN", "");
    launch.patience = Duration::from_secs(600);
    let mut start = first_result(&launch)?;
    Ok(Box::new(move || {
        let seconds = start()? / 1000.0;
        fs::remove_dir_all(&cache).map_err(|err| format!("nothing was built; is a helper on PATH? {err}"))?;
        Ok(seconds)
    }))
}

/// MiB held by a server that has answered a call. It runs alone, as PSS splits shared pages.
pub fn idle_memory(launch: &Launch) -> Result<Trial> {
    let launch = launch.clone();
    Ok(Box::new(move || {
        let mut client = connect(&launch)?;
        client.time(&calls::greet())?;
        thread::sleep(SETTLE);
        Ok(procfs::tree_pss_kib(client.server.id())? as f64 / 1024.0)
    }))
}

/// From cancelling a call until its `sleep` is gone and the next call is answered.
pub fn cancellation(launch: &Launch) -> Result<Trial> {
    let pid_file = launch.folder.join("sleep.pid");
    let mut client = connect(launch)?;
    Ok(Box::new(move || {
        fs::write(&pid_file, "")?;
        let call = client.session.request("tools/call", json!({"name": "hang"}));
        client.send(&call)?;
        let read_pid = || fs::read_to_string(&pid_file).ok()?.trim().parse().ok();
        let pid = poll_until("the sleep to start", read_pid)?;
        thread::sleep(SETTLE);

        let start = Instant::now();
        client.send(&notification("notifications/cancelled", json!({"requestId": call["id"]})))?;
        client.time(&calls::greet())?;
        poll_until("the sleep to end", || procfs::has_ended(pid).then_some(()))?;
        Ok(millis(start.elapsed()))
    }))
}

/// A whole run of `server.sh` with a command.
pub fn command_line(bash: &Launch, exchange: Exchange) -> Result<Trial> {
    let word = |key: &str| quote(exchange.params[key].as_str().unwrap_or_default());
    let arguments = &exchange.params["arguments"];
    let words = match exchange.method {
        "tools/call" => format!("call {} {}", word("name"), quote(&arguments.to_string())),
        "resources/read" => format!("read {}", word("uri")),
        "prompts/get" => {
            let flag = |(name, value): (_, &Value)| format!(" --{name} {}", quote(value.as_str().unwrap_or_default()));
            let flags: String = arguments.as_object().into_iter().flatten().map(flag).collect();
            format!("prompt {}{flags}", word("name"))
        }
        other => return Err(format!("no command makes a {other}").into()),
    };
    // Progress goes to stderr, while `--json` puts even an error result on stdout.
    let command = format!("bash server.sh {words} --json --yes 2>/dev/null");
    typed(bash, "", &command, move |output| exchange.check(&serde_json::from_str(output)?))
}

/// `handle_tools_call`, or `process_request` for another method, in a shell that runs no server.
pub fn function(bash: &Launch, exchange: Exchange) -> Result<Trial> {
    let request = Session::new(Era::Legacy, None).request(exchange.method, exchange.params.clone());
    let command = match exchange.method {
        "tools/call" => format!("handle_tools_call {} {}", request["id"], quote(&exchange.params.to_string())),
        _ => format!("process_request {}", quote(&request.to_string())),
    };
    let check = move |output: &str| exchange.check(&result_of(&request, serde_json::from_str(output)?)?);
    typed(bash, "source ./mcpserver_core.sh; source ./tools.sh", &command, check)
}

/// A tool's work with no MCP at all: `command` must print the text of the call's result.
pub fn by_hand(bash: &Launch, command: &str, exchange: Exchange) -> Result<Trial> {
    typed(bash, "", command, move |output| exchange.check(&json!({"content": [{"text": output}]})))
}

/// A provider that is run with no server, and prints a whole result.
pub fn provider(bash: &Launch, exchange: Exchange) -> Result<Trial> {
    let command = format!("providers/greet greet {}", quote(&exchange.params["arguments"].to_string()));
    typed(bash, "", &command, move |output| exchange.check(&serde_json::from_str(output)?))
}

/// One `command`, run to its end by a Bash that has already run `setup`.
fn typed(bash: &Launch, setup: &str, command: &str, check: impl Fn(&str) -> Result<()> + 'static) -> Result<Trial> {
    let mut launch = bash.clone();
    launch.argv.extend(["-c".into(), format!("{setup}\nwhile read -r _; do {command}; printf '\\0'; done")]);
    let mut shell = Process::start(&launch)?;
    Ok(Box::new(move || {
        let start = Instant::now();
        shell.send("\n")?;
        let output = shell.read_through(b'\0')?;
        let elapsed = start.elapsed();
        check(String::from_utf8(output)?.trim_end_matches('\0'))?;
        Ok(millis(elapsed))
    }))
}

fn connect(launch: &Launch) -> Result<Client> {
    Client::connect(launch, Session::new(Era::Legacy, None))
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
