//! What is measured, and the target for each figure.

use std::time::Duration;

use crate::Result;
use crate::calls::{self, GREETING, MEGABYTE};
use crate::client::Era::{self, Legacy, Modern};
use crate::client::Exchange;
use crate::lab::{Lab, OURS, RMCP};
use crate::measure::{Contender, Plan};
use crate::site::Site::{self, Catalog, Declared, Folder, Library, Plain, Provider, Resources};
use crate::site::{CATALOG_TOOLS, PROVIDER_RESULT};
use crate::trials::{self, Trial};
use Limit::{Millis, MillisOver, Times, TimesFastestSdk};

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub plan: Plan,
    pub contenders: fn(&Lab) -> Vec<Contender>,
    pub targets: &'static [Target],
}

pub struct Target {
    pub row: &'static str,
    pub percentile: usize,
    pub limit: Limit,
}

/// The most that a figure may be. A name is that of another row.
pub enum Limit {
    Millis(f64),
    MillisOver(f64, &'static str),
    Times(f64, &'static str),
    TimesFastestSdk(f64),
}

pub const CHARTED: &str = "call";

const BACK_TO_BACK: Plan = plan(40, 50);
const PACED: Plan = Plan { pause: Duration::from_millis(10), ..plan(40, 5) };
const SLOW: Plan = plan(20, 10);
const HEAVY: Plan = plan(15, 1);

const HALF_THE_FASTEST: &[Target] =
    &[p50(OURS, TimesFastestSdk(0.5)), Target { row: OURS, percentile: 99, limit: TimesFastestSdk(0.5) }];
const NO_SLOWER: &[Target] = &[p50(OURS, TimesFastestSdk(1.0))];
/// For ten times the input, with room for cache misses. Quadratic work would give 100.
const LINEAR: f64 = 15.0;
/// Equal, within the noise of one run.
const AS_FAST: f64 = 1.05;

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "printf",
        title: "`printf` only (ms)",
        plan: PACED,
        contenders: |lab| everyone_with_ours_declared(lab, Legacy, calls::printf()),
        targets: &[p50(OURS, Times(0.3, RMCP)), Target { row: OURS, percentile: 99, limit: Times(0.8, RMCP) }],
    },
    Scenario {
        name: "cat",
        title: "`cat` of a small file (ms)",
        plan: PACED,
        contenders: |lab| everyone_with_ours_declared(lab, Legacy, calls::cat("cat")),
        targets: &[p50(OURS, Times(0.7, RMCP)), Target { row: OURS, percentile: 99, limit: Times(0.8, RMCP) }],
    },
    Scenario {
        name: "wc",
        title: "`mcp_json` of `$(wc -l)` (ms)",
        plan: PACED,
        contenders: |lab| everyone_with_ours_declared(lab, Legacy, calls::count()),
        targets: &[p50(OURS, Times(0.7, RMCP)), Target { row: OURS, percentile: 99, limit: Times(0.8, RMCP) }],
    },
    Scenario {
        name: "cat-busy",
        title: "`cat`, back to back (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| everyone_with_ours_declared(lab, Legacy, calls::cat("cat")),
        targets: &[p50(OURS, Times(0.8, RMCP)), Target { row: OURS, percentile: 99, limit: Times(0.8, RMCP) }],
    },
    Scenario {
        name: "cat-direct",
        title: "`cat`, against rmcp starting it with no shell (ms)",
        plan: PACED,
        contenders: |lab| {
            vec![
                ours(lab, OURS, Declared, calls::cat("cat")),
                row(RMCP, trials::served(&lab.rmcp(Plain), Legacy, calls::cat("direct"))),
            ]
        },
        targets: &[p50(OURS, Times(1.3, RMCP)), Target { row: OURS, percentile: 99, limit: Times(0.8, RMCP) }],
    },
    Scenario {
        name: "call",
        title: "A trivial call (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| trivial_call(lab, Legacy),
        targets: HALF_THE_FASTEST,
    },
    Scenario {
        name: "call-paced",
        title: "A trivial call after a pause of 10 ms (ms)",
        plan: PACED,
        contenders: |lab| trivial_call(lab, Legacy),
        targets: HALF_THE_FASTEST,
    },
    Scenario {
        name: "call-modern",
        title: "A trivial call in revision 2026-07-28 (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| trivial_call(lab, Modern),
        targets: HALF_THE_FASTEST,
    },
    Scenario {
        name: "call-modern-paced",
        title: "A trivial call in revision 2026-07-28 after a pause of 10 ms (ms)",
        plan: PACED,
        contenders: |lab| trivial_call(lab, Modern),
        targets: HALF_THE_FASTEST,
    },
    Scenario {
        name: "program",
        title: "A tool that runs `cat` on a small file (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| everyone_with_ours_declared(lab, Legacy, calls::read("read")),
        targets: &[],
    },
    Scenario {
        name: "program-paced",
        title: "A tool that runs `cat` on a small file, after a pause of 10 ms (ms)",
        plan: PACED,
        contenders: |lab| everyone_with_ours_declared(lab, Legacy, calls::read("read")),
        targets: &[],
    },
    Scenario {
        name: "sandbox",
        title: "The same `cat`, under mcp_sandbox and without (ms)",
        plan: SLOW,
        contenders: |lab| {
            vec![
                ours(lab, "confined", Declared, calls::read("confined")),
                ours(lab, "free", Declared, calls::read("read")),
            ]
        },
        targets: &[p50("confined", MillisOver(1.5, "free"))],
    },
    Scenario {
        name: "resource",
        title: "A trivial template and prompt, beside a trivial call (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| {
            vec![
                ours(lab, "template", Resources, calls::read_greeting("greet:///world")),
                ours(lab, "prompt", Resources, Exchange::Prompt { name: "greet", text: GREETING }),
                ours(lab, "call", Resources, calls::greet()),
            ]
        },
        targets: &[p50("template", Times(AS_FAST, "call")), p50("prompt", Times(AS_FAST, "call"))],
    },
    Scenario {
        name: "file",
        title: "A small file as a resource (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| file_readers(lab, calls::read_greeting("file:///greeting.txt")),
        targets: &[p50(OURS, Times(1.0, RMCP))],
    },
    Scenario {
        name: "file-large",
        title: "A file of 4 MB as a resource (ms)",
        plan: HEAVY,
        contenders: |lab| file_readers(lab, calls::read_dump()),
        targets: &[p50(OURS, Times(1.0, RMCP))],
    },
    Scenario {
        name: "folder",
        title: "Listing a folder's files as resources (ms)",
        plan: HEAVY,
        contenders: |lab| {
            let list = |label, count| ours(lab, label, Folder(count), Exchange::ListResources { count });
            vec![list("1,000 files", 1000), list("10,000 files", 10_000)]
        },
        targets: &[p50("10,000 files", Times(LINEAR, "1,000 files"))],
    },
    Scenario {
        name: "library",
        title: "A trivial call with 5,000 lines of functions sourced (ms)",
        plan: SLOW,
        contenders: |lab| {
            let all = everyone(lab, Library, Legacy, calls::greet());
            and(all, [subshell(lab, Library)])
        },
        targets: &[p50(OURS, TimesFastestSdk(0.25))],
    },
    Scenario {
        name: "start",
        title: "From start to the first result (ms)",
        plan: HEAVY,
        contenders: |lab| lab.everyone(Plain, trials::first_result),
        targets: &[p50(OURS, Times(2.0, RMCP))],
    },
    Scenario {
        name: "memory",
        title: "PSS of all of an idle server's processes (MiB)",
        plan: plan(5, 1),
        contenders: |lab| lab.everyone(Plain, trials::idle_memory),
        targets: &[p50(OURS, Times(1.0, RMCP))],
    },
    Scenario {
        name: "ping",
        title: "A ping (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| everyone(lab, Plain, Legacy, Exchange::Ping),
        targets: NO_SLOWER,
    },
    Scenario {
        name: "list",
        title: "Listing 100 tools (ms)",
        plan: SLOW,
        contenders: |lab| everyone(lab, Catalog, Legacy, Exchange::List { tools: CATALOG_TOOLS }),
        targets: NO_SLOWER,
    },
    Scenario {
        name: "list-modern",
        title: "Listing 100 tools in revision 2026-07-28 (ms)",
        plan: SLOW,
        contenders: |lab| everyone(lab, Catalog, Modern, Exchange::List { tools: CATALOG_TOOLS }),
        targets: NO_SLOWER,
    },
    Scenario {
        name: "output",
        title: "4 MB of output (ms)",
        plan: HEAVY,
        contenders: |lab| everyone(lab, Plain, Legacy, calls::dump()),
        targets: NO_SLOWER,
    },
    Scenario {
        name: "input",
        title: "Large arguments, beside Bash passing them from a file to a function (ms)",
        plan: HEAVY,
        contenders: |lab| {
            vec![
                ours(lab, "ours, 1 MB", Plain, calls::weigh(MEGABYTE)),
                ours(lab, "ours, 10 MB", Plain, calls::weigh(10 * MEGABYTE)),
                from_file(lab, "Bash, 1 MB", MEGABYTE),
                from_file(lab, "Bash, 10 MB", 10 * MEGABYTE),
            ]
        },
        targets: &[
            p50("ours, 1 MB", Times(2.0, "Bash, 1 MB")),
            p50("ours, 10 MB", Times(2.0, "Bash, 10 MB")),
            p50("ours, 10 MB", Times(LINEAR, "ours, 1 MB")),
        ],
    },
    Scenario {
        name: "validation",
        title: "Nine arguments checked, with 80 KB of tools, and unchecked, with few (ms)",
        plan: BACK_TO_BACK,
        contenders: |lab| {
            vec![
                ours(lab, "checked", Catalog, calls::ignore_nine("checked")),
                ours(lab, "unchecked", Plain, calls::ignore_nine("unchecked")),
            ]
        },
        targets: &[p50("checked", Times(1.1, "unchecked"))],
    },
    Scenario {
        name: "items",
        title: "An array of objects under uniqueItems (ms)",
        plan: HEAVY,
        contenders: |lab| {
            vec![
                ours(lab, "10,000 items", Plain, calls::unique_items(10_000)),
                ours(lab, "100,000 items", Plain, calls::unique_items(100_000)),
            ]
        },
        targets: &[p50("100,000 items", Times(LINEAR, "10,000 items"))],
    },
    Scenario {
        name: "args",
        title: "A tool that reads nine arguments, in ours with mcp_args (ms)",
        plan: plan(40, 20),
        contenders: |lab| {
            let variants = [
                ours(lab, "ours with mcp_tool", Declared, calls::print_nine("search")),
                ours(lab, "ours with jq", Plain, calls::print_nine("search_jq")),
            ];
            and(everyone(lab, Plain, Legacy, calls::print_nine("search")), variants)
        },
        targets: &[p50(OURS, Times(0.05, "ours with jq")), p50("ours with mcp_tool", Times(AS_FAST, OURS))],
    },
    Scenario {
        name: "json",
        title: "A tool that prints JSON: ours with mcp_json, peers with an unescaped printf (ms)",
        plan: SLOW,
        contenders: |lab| {
            let with_jq = ours(lab, "ours with jq", Plain, calls::wrap("wrap_jq"));
            and(everyone(lab, Plain, Legacy, calls::wrap("wrap")), [with_jq])
        },
        targets: &[],
    },
    Scenario {
        name: "parallel",
        title: "Eight half-second calls with MCP_MAX_PARALLEL=8 (ms)",
        plan: plan(5, 1),
        contenders: |lab| {
            let mut launch = lab.ours(Plain);
            launch.settings.push(("MCP_MAX_PARALLEL", "8".into()));
            vec![row(OURS, trials::burst(&launch, calls::nap(), 8))]
        },
        targets: &[p50(OURS, Millis(700.0))],
    },
    Scenario {
        name: "cancel",
        title: "A cancelled sleep is gone and the next call answered (ms)",
        plan: plan(30, 1),
        contenders: |lab| vec![row(OURS, trials::cancellation(&lab.ours(Plain)))],
        targets: &[p50(OURS, Millis(10.0))],
    },
    Scenario {
        name: "direct",
        title: "Public functions with no server (ms)",
        plan: SLOW,
        contenders: |lab| {
            let call = r#"process_request '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"greet","arguments":{"name":"world"}}}'"#;
            let reply =
                r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"hello"}],"isError":false}}"#;
            let validate = r#"validate_tool_arguments greet '{"name":"world"}' && echo valid"#;
            let setup = "source ./mcpserver_core.sh; source ./tools.sh";
            let bash = lab.bash(Plain);
            vec![
                row("process_request", trials::typed(&bash, setup, call, reply)),
                row("validate_tool_arguments", trials::typed(&bash, setup, validate, "valid")),
                subshell(lab, Plain),
            ]
        },
        targets: &[p50("process_request", Millis(5.0)), p50("validate_tool_arguments", Millis(5.0))],
    },
    Scenario {
        name: "cli",
        title: "A whole `server.sh call` from the command line (ms)",
        plan: SLOW,
        contenders: |lab| {
            let command = "bash server.sh call greet --name world";
            vec![row(OURS, trials::typed(&lab.bash(Plain), "", command, GREETING))]
        },
        targets: &[p50(OURS, Millis(10.0))],
    },
    Scenario {
        name: "provider",
        title: "A provider's tool (ms)",
        plan: SLOW,
        contenders: |lab| {
            let command = r#"providers/greet greet '{"name":"world"}'"#;
            vec![
                ours(lab, OURS, Provider, calls::greet()),
                row("by hand", trials::typed(&lab.bash(Provider), "", command, PROVIDER_RESULT)),
            ]
        },
        targets: &[p50(OURS, MillisOver(1.0, "by hand"))],
    },
    Scenario {
        name: "provider-list",
        title: "Listing unchanged providers, which fails if one is run (ms)",
        plan: SLOW,
        contenders: |lab| vec![row(OURS, trials::provider_list(&lab.ours(Provider)))],
        targets: &[],
    },
];

fn trivial_call(lab: &Lab, era: Era) -> Vec<Contender> {
    and(everyone_with_ours_declared(lab, era, calls::greet()), [subshell(lab, Plain)])
}

/// Ours has the tool from `mcp_tool`, with its parameters as variables.
fn everyone_with_ours_declared(lab: &Lab, era: Era, exchange: Exchange) -> Vec<Contender> {
    let mut contenders = everyone(lab, Plain, era, exchange.clone());
    contenders[0] = row(OURS, trials::served(&lab.ours(Declared), era, exchange));
    contenders
}

fn file_readers(lab: &Lab, exchange: Exchange) -> Vec<Contender> {
    vec![ours(lab, OURS, Resources, exchange.clone()), row(RMCP, trials::served(&lab.rmcp(Plain), Legacy, exchange))]
}

/// The floor: no server that isolates its calls can skip the fork.
fn subshell(lab: &Lab, site: Site) -> Contender {
    row("bare subshell", trials::typed(&lab.bash(site), "source ./tools.sh", "(tool_greet)", GREETING))
}

fn from_file(lab: &Lab, label: &str, bytes: usize) -> Contender {
    let command = format!(r#"(tool_weigh "$(<{bytes}.json)")"#);
    row(label, trials::typed(&lab.bash(Plain), "source ./tools.sh", &command, &calls::bulk_length(bytes)))
}

fn everyone(lab: &Lab, site: Site, era: Era, exchange: Exchange) -> Vec<Contender> {
    lab.everyone(site, |launch| trials::served(launch, era, exchange.clone()))
}

fn ours(lab: &Lab, label: &str, site: Site, exchange: Exchange) -> Contender {
    row(label, trials::served(&lab.ours(site), Legacy, exchange))
}

fn row(label: &str, trial: Result<Trial>) -> Contender {
    Contender { label: label.into(), trial }
}

fn and(mut contenders: Vec<Contender>, more: impl IntoIterator<Item = Contender>) -> Vec<Contender> {
    contenders.extend(more);
    contenders
}

const fn plan(rounds: usize, block: usize) -> Plan {
    Plan { rounds, block, pause: Duration::ZERO }
}

const fn p50(row: &'static str, limit: Limit) -> Target {
    Target { row, percentile: 50, limit }
}
