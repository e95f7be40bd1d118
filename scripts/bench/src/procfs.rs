//! What Linux's `/proc` says about a server's processes.

use std::fs;

use crate::Result;

/// The proportional set size of a process and all its descendants, whatever their sessions.
pub fn tree_pss_kib(pid: u32) -> Result<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let mut words = rollup.split_whitespace().skip_while(|word| *word != "Pss:");
    let mut total: u64 = words.nth(1).ok_or("smaps_rollup has no Pss")?.parse()?;

    let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for child in pids.filter(|&other| parent_of_living(other) == Some(pid)) {
        total += tree_pss_kib(child)?;
    }
    Ok(total)
}

/// The port on which `pid` listens at 127.0.0.1.
pub fn loopback_port(pid: u32) -> Option<u16> {
    const LISTEN: &str = "0A";
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?;
    let open: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    let loopback = format!("{:08X}:", u32::from_ne_bytes([127, 0, 0, 1]));
    fs::read_to_string(format!("/proc/{pid}/net/tcp")).ok()?.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, address, _, LISTEN, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let port = u16::from_str_radix(address.strip_prefix(&loopback)?, 16).ok()?;
        open.contains(&format!("socket:[{inode}]").into()).then_some(port)
    })
}

/// A zombie has ended: how soon it is reaped is up to whoever inherited it.
pub fn has_ended(pid: u32) -> bool {
    parent_of_living(pid).is_none()
}

/// The parent of `pid`, unless `pid` has ended.
fn parent_of_living(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}
