//! The core suite. Every test drives a real Bash script, as a client or an author would.

#[path = "../support/mod.rs"]
mod support;

mod arguments;
mod asking;
mod authors_shell;
mod cancellation;
mod check;
mod cli;
mod client;
mod conveniences;
mod deadlines;
mod declarations;
mod dispatch;
mod endurance;
mod errexit;
mod examples;
mod functions;
mod fuzz;
mod guards;
mod leftovers;
mod limits;
mod lookup;
mod migration;
mod output;
mod paths;
mod patterns;
mod porting;
mod prompts;
mod providers;
mod reload;
mod resources;
mod results;
mod revisions;
mod sandbox;
mod schema_suite;
mod self_test;
mod settings;
mod shutdown;
mod stray_output;
mod streams;
mod subscriptions;
mod tasks;
mod tidy;
mod traps;
mod validation;
mod wire;

/// A Bash function that waits, for a bounded time, until the test makes a file.
const AWAIT: &str =
    r#"await() { local i; for ((i = 0; i < 6000; i++)); do [[ ! -e $1 ]] || return 0; sleep 0.01; done; }"#;

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:.3000}");
}
