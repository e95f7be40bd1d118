//! What is measured, and the target for each figure. A scenario is one row of a table.

use std::time::Duration;

use crate::data::{IMAGE_BYTES, LARGE_LOG, MEDIUM_LOG, SMALL_LOG, log_name};
use crate::exchange::Exchange;
use crate::lab::{Lab, OURS, PYTHON, RMCP, TYPESCRIPT};
use crate::lineups::Interface::{self, CommandLine, Function, Stdio};
use crate::lineups::{Lineup, all, alone, each, overlapping, served, through, versus, with_rmcp};
use crate::measure::Plan;
use crate::process::Launch;
use crate::protocol::Era::{self, Legacy, Modern};
use crate::site::CLASSIC_TOOLS;
use crate::site::Site::{Classic, Direct, Features, Files, Library, Notes, Provider, Tools};
use crate::{calls, http, trials};
use Target::{AtLeast, AtMost, Over, P99, Under};

pub const CHARTED: &str = "headline";
/// The group that runs only when it is named.
pub const SLOW_GROUP: &str = "build";

pub struct Table {
    pub caption: &'static str,
    pub groups: Vec<(&'static str, Vec<Scenario>)>,
}

pub struct Scenario {
    pub name: String,
    pub title: String,
    pub plan: Plan,
    pub lineup: Lineup,
    pub targets: Vec<Target>,
}

/// The reference is `rmcp`, or the baseline.
#[derive(Clone, Copy)]
pub enum Target {
    /// Our p50, in times the reference's.
    AtMost(f64),
    /// The most that our p99 may be, in times the reference's.
    P99(f64),
    /// Our p50, in times that of a peer.
    AtLeast(f64, &'static str),
    /// The most milliseconds by which our p50 may exceed the reference's.
    Over(f64),
    /// The most milliseconds for one column's p50.
    Under(f64, &'static str),
}

const PAUSE: Duration = Duration::from_millis(10);
const PACED: Plan = Plan { pause: PAUSE, ..Plan::new(50, 10) };
const PACED_BRIEFLY: Plan = Plan { pause: PAUSE, ..Plan::new(15, 10) };
const BACK_TO_BACK: Plan = Plan::new(30, 50);
const LIGHT: Plan = Plan::new(10, 10);
const HEAVY: Plan = Plan::new(9, 1);
/// Node.js needs some hundreds of calls to reach its speed.
const LOAD: Plan = Plan { warm_up: 3, ..Plan::new(5, 1) };
const ONCE: Plan = Plan { warm_up: 0, ..Plan::new(1, 1) };

/// For ten times the input, with room for cache misses. Quadratic work would give 100.
const LINEAR: Target = AtMost(15.0);

pub fn tables() -> Vec<Table> {
    vec![
        Table {
            caption: "Beside the official SDKs: p50 in milliseconds, and p99 in brackets",
            groups: vec![(CHARTED, headline()), ("real", real()), (SLOW_GROUP, build()), ("http", over_http(Legacy))],
        },
        Table {
            caption: "More beside the official SDKs",
            groups: vec![("http", over_http(Modern)), ("protocol", protocol())],
        },
        Table { caption: "Each feature through each interface", groups: vec![("features", features())] },
        Table { caption: "Beside a baseline", groups: vec![("baselines", baselines())] },
    ]
}

#[rustfmt::skip]
fn headline() -> Vec<Scenario> {
    let rows = [
        ("printf",     "`printf` only",                                    PACED,        0.3, all(Tools, Legacy, calls::greet)),
        ("cat",        "`cat` of a small file",                            PACED,        0.7, all(Tools, Legacy, calls::cat)),
        ("wc",         "`mcp_json` of `$(wc -l)`",                         PACED,        0.7, all(Tools, Legacy, || calls::count(SMALL_LOG))),
        ("cat-busy",   "`cat`, back to back",                              BACK_TO_BACK, 0.8, all(Tools, Legacy, calls::cat)),
        ("cat-direct", "`cat`, against `rmcp` starting it with no shell",  PACED,        1.3, with_rmcp(Direct, calls::cat)),
    ];
    rows.map(|(name, title, plan, ratio, who)| row(name, title, plan, who).aim([AtMost(ratio), P99(0.8)])).into()
}

fn real() -> Vec<Scenario> {
    let realistic = all(Tools, Legacy, || calls::search(42));
    let with_jq = all(Classic, Legacy, || calls::classic_search("search_jq"));
    let mixed = each(|launch| trials::burst(&overlapping(launch).with("MCP_MAX_PARALLEL", 8), calls::mixed(200)));
    vec![
        row("realistic", "Six arguments, two programs, a structured result", PACED_BRIEFLY, realistic),
        row("jq", "Six `jq` calls, as existing servers make", HEAVY, with_jq),
        row("mixed", "200 mixed calls at once, `MCP_MAX_PARALLEL=8`", Plan::new(5, 1), mixed),
        row("start", "From start to the first result", Plan::new(15, 1), each(trials::first_result)).aim([AtMost(1.5)]),
        row("memory", "Idle memory, PSS in MiB", Plan::new(3, 1), each(trials::idle_memory)).aim([AtMost(1.0)]),
    ]
}

fn build() -> Vec<Scenario> {
    let first_build = alone(|lab: &Lab| trials::first_build(&lab.ours(Tools)));
    vec![
        row("first-build", "A first start that builds the helper, in seconds", ONCE, first_build)
            .aim([Under(11.0, OURS)]),
    ]
}

fn over_http(era: Era) -> Vec<Scenario> {
    let suffix = if era == Modern { "-modern" } else { "" };
    let mut scenarios = Vec::new();
    for (tool, exchange) in [("printf", calls::greet as fn() -> Exchange), ("cat", calls::cat)] {
        for (clients, who) in [(1, "1 client"), (http::MOST_CLIENTS, "32 clients")] {
            let trial = move |launch: &Launch| {
                let launch = if clients > 1 { overlapping(launch) } else { launch.clone() };
                http::throughput(&launch, era, clients, exchange())
            };
            let name = format!("http-{tool}-{clients}{suffix}");
            let title = format!("HTTP {}, `{tool}`, {who}: calls a second", era.revision());
            let scenario = row(&name, &title, LOAD, Box::new(move |lab| lab.everyone_on_http(trial)));
            scenarios.push(scenario.aim([AtLeast(1.0, RMCP), AtLeast(2.0, TYPESCRIPT), AtLeast(2.0, PYTHON)]));
        }
    }
    scenarios
}

#[rustfmt::skip]
fn protocol() -> Vec<Scenario> {
    let rows = [
        ("printf-modern", "`printf` only, in 2026-07-28",       PACED_BRIEFLY, 0.3,  all(Tools, Modern, calls::greet)),
        ("cat-modern",    "`cat`, in 2026-07-28",               PACED_BRIEFLY, 0.7,  all(Tools, Modern, calls::cat)),
        ("printf-busy",   "`printf` only, back to back",        Plan::new(15, 50), 0.5, all(Tools, Legacy, calls::greet)),
        ("library",       "`printf` with 5,000 lines sourced",  LIGHT,         0.25, all(Library, Legacy, calls::greet)),
        ("output",        "4 MB of output",                     HEAVY,         1.0,  all(Tools, Legacy, || calls::print("show", LARGE_LOG))),
        ("ping",          "`ping`",                             BACK_TO_BACK,  1.0,  all(Tools, Legacy, calls::ping)),
        ("list",          "Listing 100 tools",                  LIGHT,         1.0,  all(Classic, Legacy, || calls::list_tools(CLASSIC_TOOLS))),
        ("file",          "A `--file` resource of 1 KB",        BACK_TO_BACK,  1.0,  with_rmcp(Files, || calls::read("file", SMALL_LOG))),
        ("file-large",    "A `--file` resource of 4 MB",        HEAVY,         1.0,  with_rmcp(Files, || calls::read("file", LARGE_LOG))),
    ];
    rows.map(|(name, title, plan, ratio, who)| row(name, title, plan, who).aim([AtMost(ratio)])).into()
}

#[rustfmt::skip]
fn features() -> Vec<Scenario> {
    const ALL: &[Interface] = &[Stdio(Legacy), Stdio(Modern), CommandLine, Function];
    // A function has nobody to ask. The command line fills in no form, and completes nothing.
    const CONFIRMING: &[Interface] = &[Stdio(Legacy), Stdio(Modern), CommandLine];
    const STDIO: &[Interface] = &[Stdio(Legacy), Stdio(Modern)];
    const COMPLETING: &[Interface] = &[Stdio(Legacy), Stdio(Modern), Function];
    let trivial = [Under(10.0, CommandLine.label()), Under(5.0, Function.label())];
    vec![
        row("call",           "`printf` only",                 LIGHT, through(ALL, calls::greet)).aim(trivial),
        row("confirm",        "`mcp_confirm`",                 LIGHT, through(CONFIRMING, calls::confirm)),
        row("form",           "`mcp_ask`, answered with 60 KB", LIGHT, through(STDIO, || calls::form(MEDIUM_LOG))),
        row("task",           "A task that prints 1 KB",       LIGHT, through(ALL, || calls::task(SMALL_LOG))),
        row("task-large",     "A task that prints 4 MB",       HEAVY, through(ALL, || calls::task(LARGE_LOG))),
        row("rows",           "`mcp_rows`, 20 lines",          LIGHT, through(ALL, || calls::rows(SMALL_LOG))),
        row("rows-large",     "`mcp_rows`, 64,000 lines",      HEAVY, through(ALL, || calls::rows(LARGE_LOG))),
        row("complete",       "Completion, 10 matches",        LIGHT, through(COMPLETING, || calls::complete("user123"))),
        row("complete-large", "Completion, 10,000 matches",    LIGHT, through(COMPLETING, || calls::complete("user"))),
        row("progress",       "`mcp_progress`, 3 times",       LIGHT, through(ALL, || calls::progress(3))),
        row("progress-large", "`mcp_progress`, 1,000 times",   HEAVY, through(ALL, || calls::progress(1000))),
        row("path",           "One `path`",                    LIGHT, through(ALL, || calls::paths(1))),
        row("path-large",     "1,000 in a `path[]`",           HEAVY, through(ALL, || calls::paths(1000))),
        row("attach",         "`mcp_attach`, 1 KB",            LIGHT, through(ALL, || calls::attach(IMAGE_BYTES[0]))),
        row("attach-large",   "`mcp_attach`, 4 MB",            HEAVY, through(ALL, || calls::attach(IMAGE_BYTES[1]))),
        row("resource",       "A function resource, 1 KB",     LIGHT, through(ALL, || calls::read("log", SMALL_LOG))),
        row("resource-large", "A function resource, 4 MB",     HEAVY, through(ALL, || calls::read("log", LARGE_LOG))),
        row("prompt",         "A prompt",                      LIGHT, through(ALL, calls::prompt)),
    ]
}

fn baselines() -> Vec<Scenario> {
    let cat = || served(Tools, calls::cat);
    let floor = versus(cat(), |lab: &Lab| {
        trials::by_hand(&lab.bash(Tools), &format!("cat {}", log_name(SMALL_LOG)), calls::cat())
    });
    let sandbox = versus(served(Features, || calls::print("confined", SMALL_LOG)), cat());
    let search = |tool| served(Classic, move || calls::classic_search(tool));
    let args = versus(search("search_args"), search("search_jq"));
    let weigh = || calls::weigh(LARGE_LOG);
    let from_file = move |lab: &Lab| {
        trials::by_hand(&lab.bash(Classic), r#"(f() { echo "${#1}"; }; f "$(<arguments.json)")"#, weigh())
    };
    let input = versus(served(Classic, weigh), from_file);
    let items = |count| served(Classic, move || calls::unique_items(count));
    let notes = |count| served(Notes(count), move || calls::list_notes(count));
    let provider =
        versus(served(Provider, calls::greet), |lab: &Lab| trials::provider(&lab.bash(Provider), calls::greet()));
    let cancel = alone(|lab: &Lab| trials::cancellation(&lab.ours(Features)));
    vec![
        row("floor", "`cat`, against a waiting Bash that runs it", PACED_BRIEFLY, floor),
        row("sandbox", "`cat` under `mcp_sandbox`, against without", LIGHT, sandbox).aim([Over(1.5)]),
        row("args", "`mcp_args`, against six `jq` calls", HEAVY, args).aim([AtMost(0.05)]),
        row("input", "4 MB of arguments, against Bash reading a file", HEAVY, input).aim([AtMost(2.0)]),
        row("items", "100,000 `uniqueItems`, against 10,000", HEAVY, versus(items(100_000), items(10_000)))
            .aim([LINEAR]),
        row("folder", "Listing 10,000 files, against 1,000", HEAVY, versus(notes(10_000), notes(1000))).aim([LINEAR]),
        row("provider", "A provider's tool, against running it by hand", LIGHT, provider).aim([Over(1.0)]),
        row("cancel", "A cancelled `sleep` gone, and the next call answered", HEAVY, cancel).aim([Under(10.0, OURS)]),
    ]
}

fn row(name: &str, title: &str, plan: Plan, lineup: Lineup) -> Scenario {
    Scenario { name: name.into(), title: title.into(), plan, lineup, targets: Vec::new() }
}

impl Scenario {
    fn aim(self, targets: impl Into<Vec<Target>>) -> Self {
        Self { targets: targets.into(), ..self }
    }
}
