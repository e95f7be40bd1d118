//! The kinds of sample. Each trial checks its answer, and gives milliseconds unless it says so.

use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::json;

use crate::client::{Client, Era, Exchange};
use crate::process::{Launch, Process, poll_until};
use crate::{Result, calls, procfs};

/// Takes one sample each time it is called.
pub type Trial = Box<dyn FnMut() -> Result<f64>>;

/// Long enough for a server to finish what it put off until after its reply.
const SETTLE: Duration = Duration::from_millis(50);

/// One request to a running server.
pub fn served(launch: &Launch, era: Era, exchange: Exchange) -> Result<Trial> {
    let mut client = Client::connect(launch, era)?;
    Ok(Box::new(move || client.time(&exchange, 1).map(millis)))
}

/// Several requests sent at once.
pub fn burst(launch: &Launch, exchange: Exchange, copies: usize) -> Result<Trial> {
    let mut client = Client::connect(launch, Era::Legacy)?;
    Ok(Box::new(move || client.time(&exchange, copies).map(millis)))
}

/// From starting a server, through the handshake, to a trivial call's result.
pub fn first_result(launch: &Launch) -> Result<Trial> {
    let launch = launch.clone();
    Ok(Box::new(move || {
        let start = Instant::now();
        let mut client = Client::connect(&launch, Era::Legacy)?;
        let handshake = start.elapsed();
        Ok(millis(handshake + client.time(&calls::greet(), 1)?))
    }))
}

/// MiB held by a server that has answered a call. It runs alone, as PSS splits shared pages.
pub fn idle_memory(launch: &Launch) -> Result<Trial> {
    let launch = launch.clone();
    Ok(Box::new(move || {
        let mut client = Client::connect(&launch, Era::Legacy)?;
        client.time(&calls::greet(), 1)?;
        thread::sleep(SETTLE);
        Ok(procfs::tree_pss_kib(client.server.id())? as f64 / 1024.0)
    }))
}

/// From cancelling a call until its `sleep` is gone and the next call is answered.
pub fn cancellation(launch: &Launch) -> Result<Trial> {
    let pid_file = launch.folder.join("sleep.pid");
    let mut client = Client::connect(launch, Era::Legacy)?;
    Ok(Box::new(move || {
        fs::write(&pid_file, "")?;
        let (id, call) = client.request("tools/call", json!({"name": "hang"}));
        client.server.send(&call)?;
        let read_pid = || fs::read_to_string(&pid_file).ok()?.trim().parse().ok();
        let pid = poll_until("the sleep to start", read_pid)?;
        thread::sleep(SETTLE);

        let start = Instant::now();
        client.notify("notifications/cancelled", json!({"requestId": id}))?;
        client.time(&calls::greet(), 1)?;
        poll_until("the sleep to end", || procfs::has_ended(pid).then_some(()))?;
        Ok(millis(start.elapsed()))
    }))
}

/// `tools/list` over a folder of providers. It is wrong to run one again.
pub fn provider_list(launch: &Launch) -> Result<Trial> {
    let log = launch.folder.join("provider.log");
    let mut list = served(launch, Era::Legacy, Exchange::List { tools: 1 })?;
    list()?;
    let runs = fs::read(&log)?;
    Ok(Box::new(move || {
        let sample = list()?;
        if fs::read(&log)? != runs {
            return Err("tools/list ran the provider, though nothing had changed".into());
        }
        Ok(sample)
    }))
}

/// One `command`, run to its end by a Bash that has already run `setup`.
pub fn typed(bash: &Launch, setup: &str, command: &str, expected: &str) -> Result<Trial> {
    let mut launch = bash.clone();
    let script = format!("{setup}\nwhile read -r _; do {command}; printf '\\0'; done");
    launch.argv.extend(["-c".into(), script]);
    let mut shell = Process::start(&launch)?;
    let expected = expected.to_owned();
    Ok(Box::new(move || {
        let start = Instant::now();
        shell.send("\n")?;
        let output = shell.read_through(b'\0')?;
        let elapsed = start.elapsed();

        let output = String::from_utf8(output)?;
        if output.trim_end_matches(['\n', '\0']) != expected {
            return Err(format!("wrong output: {output:.200}").into());
        }
        Ok(millis(elapsed))
    }))
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
