//! The time by which promised deadlines are kept.
//!
//! In a debug build, `MCP_TEST_CLOCK` stops it: the length of that file is then the time, in milliseconds.

use std::ffi::OsString;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// The file, and its time zero. That lies a day ahead, so that no sleep takes its deadlines for past.
static TEST_CLOCK: LazyLock<Option<(OsString, Instant)>> =
    LazyLock::new(|| Some((std::env::var_os("MCP_TEST_CLOCK")?, Instant::now() + Duration::from_secs(86_400))));

pub fn now() -> Instant {
    match test_clock() {
        Some((file, zero)) => *zero + Duration::from_millis(std::fs::metadata(file).map_or(0, |file| file.len())),
        None => Instant::now(),
    }
}

/// The date and time in UTC, as RFC 3339 has it.
pub fn utc() -> String {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // SAFETY: a `tm` is integers and a pointer, for which zero will do.
    let mut time: libc::tm = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live values.
    unsafe { libc::gmtime_r(&(since.as_secs() as _), &mut time) };
    let date = format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    format!("{date}T{:02}:{:02}:{:02}.{:03}Z", time.tm_hour, time.tm_min, time.tm_sec, since.subsec_millis())
}

/// When to wake and see whether a test has moved the time.
pub(super) fn next_tick() -> Option<Instant> {
    test_clock().map(|_| Instant::now() + Duration::from_millis(2))
}

fn test_clock() -> Option<&'static (OsString, Instant)> {
    if cfg!(debug_assertions) { TEST_CLOCK.as_ref() } else { None }
}
