//! Times mcpserver_core beside servers on the official SDKs. Run it with `scripts/bench.sh`.
//!
//! `scenarios` lists what is measured and the targets, `lab` and `site` set up the servers,
//! `trials` takes one checked sample of one of the `calls`, `measure` interleaves the samples,
//! and `report` and `chart` show them.

mod calls;
mod chart;
mod client;
mod lab;
mod measure;
mod process;
mod procfs;
mod report;
mod scenarios;
mod site;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use lab::{Lab, Peer};
use scenarios::{CHARTED, SCENARIOS, Scenario};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
Usage: scripts/bench.sh [OPTION...] [SCENARIO...]

  --quick              Take a fifth of the samples.
  --rmcp-only          Leave out the TypeScript and Python peers.
  --bash PATH          The Bash that every server runs.
  --fifos              Have ours use FIFOs, as on macOS.
  --chart FILE         Also draw the `call` scenario as an SVG bar chart.
  --peer NAME=COMMAND  Also measure this server; repeatable. Bash execs COMMAND in a
                       folder that holds config.json, tools.json, the tools as tool_*
                       functions in tools.sh, and as `bash -c` scripts in scripts.json.

MCP_CORE_BIN names a helper to measure in place of a new release build.
The status is 1 if ours or an SDK peer answers wrongly; a missed target is only reported.

Scenarios (default: all):";

fn main() -> ExitCode {
    run().unwrap_or_else(|err| {
        eprintln!("bench: {err}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode> {
    if env::args().any(|arg| arg == "--help" || arg == "-h") {
        println!("{USAGE}");
        for scenario in SCENARIOS {
            println!("  {:<19}  {}", scenario.name, scenario.title);
        }
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options::parse(env::args().skip(1))?;
    let lab = Lab::prepare(options.peers, options.setup)?;

    let mut status = ExitCode::SUCCESS;
    let mut missed = Vec::new();
    for scenario in options.scenarios {
        let rows = measure::interleave((scenario.contenders)(&lab), scenario.plan, options.quick);
        if !report::print(scenario, &rows) {
            missed.push(scenario.name);
        }
        // A further peer may well lack a feature, such as the modern era.
        let mut failed = rows.iter().filter(|row| row.samples.is_err());
        if failed.any(|row| !lab.is_further_peer(&row.label)) {
            status = ExitCode::FAILURE;
        }
        if let Some(path) = &options.chart
            && scenario.name == CHARTED
        {
            fs::write(path, chart::svg(scenario.title, &rows))?;
        }
    }
    if missed.is_empty() {
        println!("Every target was met.");
    } else {
        println!("Targets were missed in: {}", missed.join(" "));
    }
    Ok(status)
}

#[derive(Default)]
struct Options {
    scenarios: Vec<&'static Scenario>,
    peers: Vec<Peer>,
    setup: lab::Setup,
    quick: bool,
    chart: Option<PathBuf>,
}

impl Options {
    fn parse(mut args: impl Iterator<Item = String>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "--quick" => options.quick = true,
                "--rmcp-only" => options.setup.rmcp_only = true,
                "--fifos" => options.setup.fifos = true,
                "--bash" => options.setup.bash = Some(args.next().ok_or("--bash needs a path")?.into()),
                "--chart" => options.chart = Some(args.next().ok_or("--chart needs a file")?.into()),
                "--peer" => {
                    let peer = args.next().unwrap_or_default();
                    let (name, command) = peer.split_once('=').ok_or("--peer needs NAME=COMMAND")?;
                    options.peers.push(Peer::from_command_line(name, command));
                }
                name => {
                    let known = SCENARIOS.iter().find(|scenario| scenario.name == name);
                    let unknown = || format!("no option or scenario `{name}`; see --help");
                    options.scenarios.push(known.ok_or_else(unknown)?);
                }
            }
        }
        if options.scenarios.is_empty() {
            options.scenarios.extend(SCENARIOS);
        }
        if options.chart.is_some() && options.scenarios.iter().all(|s| s.name != CHARTED) {
            return Err(format!("--chart needs the `{CHARTED}` scenario").into());
        }
        Ok(options)
    }
}
