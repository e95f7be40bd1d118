//! What the test targets share: scratch folders, servers driven as a client would, and skips.
//!
//! Every process starts in a session of its own, with a mark in its environment by which
//! its descendants are found. Only marked processes are ever signalled.

// Each test target uses its own part of this.
#![allow(dead_code, unused_imports)]

mod gateway;
mod process;
mod scratch;
mod server;

pub use gateway::Gateway;
pub use process::{is_alive, signal, spawn};
pub use scratch::{Ran, Scratch};
pub use server::{Server, call_line, error_text, request_line, text};

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The helper under test: `MCP_TEST_HELPER`, an absolute path, or else Cargo's build.
pub const HELPER: &str = match option_env!("MCP_TEST_HELPER") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_mcpserver_core"),
};
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const SHIM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/shim/mcpserver_core.sh");
/// How long any wait lasts before it fails the test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The Bash under test: `MCP_TEST_BASH`, or else the one on `PATH`.
pub fn bash() -> PathBuf {
    let name = std::env::var("MCP_TEST_BASH").unwrap_or("bash".into());
    find_program(&name).unwrap_or_else(|| panic!("{name} is not on PATH"))
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// Says, past the harness's capture, that a test did not run. In CI that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI may skip nothing: {reason}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

/// A folder of third-party data beside the checkout, or None after a `skip`.
pub fn shared_data(name: &str) -> Option<PathBuf> {
    let path = Path::new(ROOT).join("../shared/data").join(name);
    if !path.is_dir() {
        skip(&format!("needs ../shared/data/{name}"));
    }
    path.is_dir().then_some(path)
}

/// For a state that no stream announces, such as a file appearing or a process going.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// How many times longer the seeded tests run: `MCP_TEST_SCALE`, or 1.
pub fn scale() -> usize {
    std::env::var("MCP_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// A seeded generator (SplitMix64). `MCP_TEST_SEED` moves every test to other cases.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(seed ^ std::env::var("MCP_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() << 16))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Up to `most` pieces, joined.
    pub fn text(&mut self, pieces: &[&str], most: usize) -> String {
        (0..self.below(most + 1)).map(|_| self.pick(pieces)).collect()
    }
}
