//! Times mcpserver_core beside servers on the official SDKs. Run it with `scripts/bench.sh`.
//!
//! `scenarios` lists what is measured and the targets, and `lineups` who takes part. `lab` and `site`
//! set up the servers. `trials` and `http` take one checked sample of one of the `calls`, `measure`
//! interleaves the samples, and `report` and `chart` show them.

mod calls;
mod chart;
mod data;
mod exchange;
mod http;
mod lab;
mod lineups;
mod measure;
mod process;
mod procfs;
mod protocol;
mod report;
mod scenarios;
mod site;
mod stdio;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use lab::{Lab, Setup};
use report::Row;
use scenarios::{CHARTED, SLOW_GROUP, Scenario, Table};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T> = std::result::Result<T, Error>;

const USAGE: &str = "\
Usage: scripts/bench.sh [OPTION...] [GROUP | SCENARIO]...

  --quick              Take a fifth of the samples.
  --rmcp-only          Leave out the TypeScript and Python peers.
  --bash PATH          The Bash for ours and the peers alike.
  --fifos              Have ours use FIFOs, as on macOS.
  --helper PATH        Measure this helper, in place of a new release build. It must come
                       from the same sources as the shim. The default is $MCP_CORE_BIN.
  --gateway PATH       The same, for mcpserver_http.
  --chart FILE         Also draw the `headline` group as an SVG bar chart.
  --peer NAME=COMMAND  Also measure this server on stdio; repeatable. Bash execs COMMAND
                       in a folder that scripts/bench/src/site.rs describes.

Markdown tables go to stdout, and each figure to stderr as it comes. A ratio is ours to
rmcp's, or to the baseline's. The status is 1 if ours or an SDK peer answers wrongly; a
missed target is only reported.

The default is every group but `build`, which is slow. `all` is every group.";

fn main() -> ExitCode {
    run().unwrap_or_else(|err| {
        eprintln!("bench: {err}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode> {
    let tables = scenarios::tables();
    if env::args().any(|arg| arg == "--help" || arg == "-h") {
        println!("{USAGE}");
        for (group, scenarios) in tables.iter().flat_map(|table| &table.groups) {
            println!("\n{group}:");
            scenarios.iter().for_each(|scenario| println!("  {:<21}  {}", scenario.name, scenario.title));
        }
        return Ok(ExitCode::SUCCESS);
    }
    let (options, setup) = Options::parse(env::args().skip(1), &tables)?;
    let lab = Lab::prepare(setup)?;

    let mut status = ExitCode::SUCCESS;
    let mut missed = Vec::new();
    for table in &tables {
        let mut rows = Vec::new();
        for (group, scenarios) in &table.groups {
            let first = rows.len();
            let chosen = scenarios.iter().filter(|scenario| options.chooses(group, scenario));
            rows.extend(chosen.map(|scenario| measure_row(&lab, scenario, options.quick)));
            if let (Some(path), CHARTED) = (&options.chart, *group) {
                fs::write(path, chart::svg(&rows[first..]))?;
            }
        }
        if !rows.is_empty() {
            println!("{}\n\n{}", table.caption, report::markdown(&rows));
        }
        missed.extend(rows.iter().filter(|row| row.missed()).map(|row| row.scenario.name.as_str()));
        // A further peer may well lack a feature, such as the modern era.
        let mut failed = rows.iter().flat_map(|row| &row.figures).filter(|figures| figures.samples.is_err());
        if failed.any(|figures| lab.setup.further_peers.iter().all(|(name, _)| *name != figures.label)) {
            status = ExitCode::FAILURE;
        }
    }
    if !missed.is_empty() {
        eprintln!("Targets were missed in: {}", missed.join(" "));
    }
    Ok(status)
}

fn measure_row<'a>(lab: &Lab, scenario: &'a Scenario, quick: bool) -> Row<'a> {
    let figures = measure::interleave((scenario.lineup)(lab), scenario.plan, quick);
    for figures in &figures {
        eprintln!("{:<23}{figures}", scenario.name);
    }
    Row { scenario, figures }
}

#[derive(Default)]
struct Options {
    /// Of groups and scenarios.
    names: Vec<String>,
    quick: bool,
    chart: Option<PathBuf>,
}

impl Options {
    fn parse(mut args: impl Iterator<Item = String>, tables: &[Table]) -> Result<(Self, Setup)> {
        let groups = || tables.iter().flat_map(|table| &table.groups);
        let known = |name: &str| groups().any(|(group, all)| *group == name || all.iter().any(|one| one.name == name));
        let mut options = Self::default();
        let helper = env::var_os("MCP_CORE_BIN").filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut setup = Setup { helper, ..Setup::default() };
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or_else(|| format!("{arg} needs a value; see --help"));
            match arg.as_str() {
                "--quick" => options.quick = true,
                "--rmcp-only" => setup.rmcp_only = true,
                "--fifos" => setup.fifos = true,
                "--bash" => setup.bash = Some(value()?.into()),
                "--helper" => setup.helper = Some(value()?.into()),
                "--gateway" => setup.gateway = Some(value()?.into()),
                "--chart" => options.chart = Some(value()?.into()),
                "--peer" => {
                    let peer = value()?;
                    let (name, command) = peer.split_once('=').ok_or("--peer needs NAME=COMMAND")?;
                    setup.further_peers.push((name.into(), command.into()));
                }
                name if name == "all" || known(name) => options.names.push(name.into()),
                name => return Err(format!("no option, group or scenario `{name}`; see --help").into()),
            }
        }
        let charts =
            |(group, all): &(&str, Vec<_>)| *group == CHARTED && all.iter().any(|one| options.chooses(group, one));
        if options.chart.is_some() && !groups().any(charts) {
            return Err(format!("--chart needs the `{CHARTED}` group").into());
        }
        Ok((options, setup))
    }

    fn chooses(&self, group: &str, scenario: &Scenario) -> bool {
        if self.names.is_empty() {
            return group != SLOW_GROUP;
        }
        self.names.iter().any(|name| ["all", group, &scenario.name].contains(&name.as_str()))
    }
}
