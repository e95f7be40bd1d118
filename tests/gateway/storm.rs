//! 200 clients at once, which disconnect at random moments, lose nothing and leave nothing.

use crate::client::{Client, Era};
use crate::http::Connection;
use crate::support::{Gateway, Random, Scratch, scale, text, wait_until};
use crate::{ERAS, Site, server};
use serde_json::json;
use std::collections::HashMap;
use std::time::Duration;

const CLIENTS: usize = 200;
const TOKENS: usize = 20;
const CALLS: usize = 6;

/// What must become of a call.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Fate {
    RunsOnce,
    RunsAtMostOnce,
    NeverRuns,
}

fn token(number: usize) -> String {
    format!("{number}-0123456789abcdef")
}

#[test]
fn two_hundred_clients_with_random_disconnects() {
    let scratch = Scratch::new();
    scratch.write("tokens", (0..TOKENS).map(|number| format!("{} user{number}\n", token(number))).collect::<String>());
    let gateway = Gateway::start(&scratch, &mut Gateway::command(&scratch, &["--tokens", "tokens"], &server(&scratch)));
    let site = Site { gateway, scratch };
    let stateless: Vec<_> = (0..TOKENS).map(|number| site.client(&token(number), Era::Stateless)).collect();
    let shells: Vec<_> = stateless.iter().map(Client::server_pid).collect();
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", site.gateway.pid)).map_or(0, Iterator::count);
    let descriptors_before = descriptors();

    let fates: Vec<_> = std::thread::scope(|scope| {
        let site = &site;
        let threads: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || act(site, number))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    // `run` waits for every call before it, so by its reply none is left in these servers.
    stateless.iter().for_each(|client| assert_eq!(client.text("run", json!({"script": "echo last"})), "last"));
    assert_eq!(stateless.iter().map(Client::server_pid).collect::<Vec<_>>(), shells);
    let records = site.scratch.read("records");
    let mut counts = HashMap::<_, usize>::new();
    records.lines().for_each(|line| *counts.entry(line).or_default() += 1);
    for (note, fate) in &fates {
        let count = |word| counts.get(&*format!("{word} {note}")).copied().unwrap_or(0);
        match fate {
            Fate::RunsOnce => assert_eq!((count("start"), count("end")), (1, 1), "{note}"),
            Fate::RunsAtMostOnce => assert!(count("start") <= 1, "{note}"),
            Fate::NeverRuns => assert_eq!(count("start"), 0, "{note}"),
        }
    }
    for fate in [Fate::RunsOnce, Fate::RunsAtMostOnce, Fate::NeverRuns] {
        assert!(fates.iter().filter(|(_, other)| *other == fate).count() > CLIENTS / 4, "few calls were {fate:?}");
    }
    wait_until("no socket or pipe is left", || descriptors() <= descriptors_before);
    wait_until("no call's directory is left", || !site.scratch.has_call_directory());
    site.finish();
}

fn act(site: &Site, number: usize) -> Vec<(String, Fate)> {
    let mut random = Random::new(number as u64);
    let client = site.client(&token(number % TOKENS), random.pick(&ERAS));
    let call = |call| {
        let note = format!("{number}.{call}");
        let request = client.call("record", json!({"text": note}));
        let bytes = request.bytes();
        let fate = match random.below(6) {
            0 => {
                Connection::open(&request.address).write(&bytes[..random.below(bytes.len())]);
                Fate::NeverRuns
            }
            1 => {
                let _connection = request.start();
                std::thread::sleep(Duration::from_millis(random.below(30) as u64));
                Fate::RunsAtMostOnce
            }
            2 => {
                assert_eq!(request.send().event().unwrap()["params"]["data"], note);
                if client.era == Era::Session { Fate::RunsOnce } else { Fate::RunsAtMostOnce }
            }
            _ => {
                let mut response = request.send();
                assert_eq!(response.event().unwrap()["params"]["data"], note);
                let reply = response.reply();
                assert_eq!((&reply["id"], text(&reply)), (&json!(1), format!("user{} {note}", number % TOKENS)));
                Fate::RunsOnce
            }
        };
        (note, fate)
    };
    let fates = (0..CALLS * scale()).map(call).collect();
    if client.era == Era::Session {
        client.text("run", json!({"script": "echo last"}));
        assert_eq!(client.bodiless("DELETE /mcp").send().status, 204);
    }
    fates
}
