//! Who takes part in a scenario. Nothing starts until a lineup is given the lab.

use crate::exchange::Exchange;
use crate::lab::{Lab, OURS, RMCP};
use crate::measure::{Contender, Trial};
use crate::process::Launch;
use crate::protocol::Era::{self, Legacy};
use crate::site::Site;
use crate::{Result, trials};

pub const BASELINE: &str = "Baseline";

pub type Lineup = Box<dyn Fn(&Lab) -> Vec<Contender>>;

/// One side of a comparison.
pub trait Side: Fn(&Lab) -> Result<Trial> + 'static {}
impl<F: Fn(&Lab) -> Result<Trial> + 'static> Side for F {}

#[derive(Clone, Copy)]
pub enum Interface {
    Stdio(Era),
    CommandLine,
    Function,
}

impl Interface {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stdio(era) => era.revision(),
            Self::CommandLine => "Command line",
            Self::Function => "Function",
        }
    }
}

/// Ours and every peer, on one request.
pub fn all(site: Site, era: Era, exchange: fn() -> Exchange) -> Lineup {
    Box::new(move |lab| lab.everyone(site, |launch| trials::served(launch, era, exchange())))
}

/// Ours and every peer, on any trial.
pub fn each(trial: fn(&Launch) -> Result<Trial>) -> Lineup {
    Box::new(move |lab| lab.everyone(Site::Tools, trial))
}

pub fn with_rmcp(site: Site, exchange: fn() -> Exchange) -> Lineup {
    Box::new(move |lab| {
        let contender = |(label, launch)| Contender::new(label, trials::served(&launch, Legacy, exchange()));
        [(OURS, lab.ours(site)), (RMCP, lab.rmcp(site))].map(contender).into()
    })
}

pub fn through(interfaces: &'static [Interface], exchange: fn() -> Exchange) -> Lineup {
    Box::new(move |lab| {
        let trial = |interface| match interface {
            Interface::Stdio(era) => trials::served(&lab.ours(Site::Features), era, exchange()),
            Interface::CommandLine => trials::command_line(&lab.bash(Site::Features), exchange()),
            Interface::Function => trials::function(&lab.bash(Site::Features), exchange()),
        };
        interfaces.iter().map(|&interface| Contender::new(interface.label(), trial(interface))).collect()
    })
}

pub fn alone(ours: impl Side) -> Lineup {
    Box::new(move |lab| vec![Contender::new(OURS, ours(lab))])
}

pub fn versus(ours: impl Side, baseline: impl Side) -> Lineup {
    Box::new(move |lab| vec![Contender::new(OURS, ours(lab)), Contender::new(BASELINE, baseline(lab))])
}

pub fn served(site: Site, exchange: impl Fn() -> Exchange + 'static) -> impl Side {
    move |lab: &Lab| trials::served(&lab.ours(site), Legacy, exchange())
}

/// Lets a peer run calls at the same time.
pub fn overlapping(launch: &Launch) -> Launch {
    launch.clone().with("PEER_OVERLAP", 1)
}
