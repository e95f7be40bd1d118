//! Confines this process, and all that it starts, by landlock(7).

use super::{SandboxPolicy, checked, close_others_on_exec, seccomp};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

/// What any program needs to read. `resolv.conf` is often a link out of `/etc`.
pub const SYSTEM_PATHS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc /etc/resolv.conf \
    /dev/zero /dev/random /dev/urandom /sys/devices/system/cpu /proc/cpuinfo /proc/meminfo";

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const MAKE_DEVICES: u64 = 1 << 6 | 1 << 11;
const TRUNCATE: u64 = 1 << 14;
const IOCTL_DEVICE: u64 = 1 << 15;
/// The rights that apply to what is not a folder.
const ON_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEVICE;
const SCOPE_SIGNALS: u64 = 1 << 1;

#[repr(C)]
struct RulesetAttributes {
    files: u64,
    network: u64,
    scoped: u64,
}

#[repr(C, packed)]
struct PathBeneath {
    allowed: u64,
    parent: i32,
}

/// Confines this process. The command is for it to become.
pub fn sandboxed(policy: &SandboxPolicy, program: &OsStr) -> io::Result<Command> {
    let version =
        create_ruleset(None).map_err(|_| io::Error::other("the kernel has no Landlock, or it is turned off"))?;
    // Each version knows more rights, and refuses those that it does not know.
    let handled = (1 << [13, 14, 15, 15].get(version as usize - 1).unwrap_or(&16)) - 1;
    let attributes =
        RulesetAttributes { files: handled, network: 0, scoped: if version >= 6 { SCOPE_SIGNALS } else { 0 } };
    // SAFETY: the descriptor is new, so nothing else owns it.
    let ruleset = unsafe { OwnedFd::from_raw_fd(create_ruleset(Some(&attributes))?) };
    policy.read.iter().try_for_each(|path| allow(&ruleset, path, EXECUTE | READ_FILE | READ_DIR))?;
    policy.write.iter().try_for_each(|path| allow(&ruleset, path, handled & !MAKE_DEVICES))?;
    close_others_on_exec("/proc/self/fd")?;
    // SAFETY: takes numbers, each as wide as the kernel reads it.
    checked(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) })?;
    drop_capabilities()?;
    // SAFETY: takes numbers.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } as _)?;
    seccomp::install(policy.has_network, handled & TRUNCATE != 0)?;
    Ok(Command::new(program))
}

/// With None, returns the version of Landlock instead.
fn create_ruleset(attributes: Option<&RulesetAttributes>) -> io::Result<i32> {
    let (pointer, size, flags) = attributes.map_or((std::ptr::null(), 0, 1), |it| (&raw const *it, size_of_val(it), 0));
    // SAFETY: the pointer and the size are those of one live structure, or null and 0.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, pointer, size, flags) } as _)
}

fn allow(ruleset: &OwnedFd, path: &Path, rights: u64) -> io::Result<()> {
    const PATH_BENEATH: i32 = 1;
    let Ok(file) = File::options().read(true).custom_flags(libc::O_PATH).open(path) else { return Ok(()) };
    let allowed = if file.metadata()?.is_dir() { rights } else { rights & ON_FILES };
    let rule = PathBeneath { allowed, parent: file.as_raw_fd() };
    // SAFETY: the pointer is to a live rule of that type.
    let added = unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), PATH_BENEATH, &rule, 0) };
    checked(added as _).map(drop)
}

/// Root keeps only its say over files, which Landlock bounds. Loading a module would get past it.
fn drop_capabilities() -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    /// CHOWN, DAC_OVERRIDE, FOWNER and FSETID.
    const KEPT: u32 = 0b11011;
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: in this version, the kernel reads two words of header and writes six of sets.
    checked(unsafe { libc::syscall(libc::SYS_capget, &mut header, &mut sets) } as _)?;
    let sets = [sets[0] & KEPT, sets[1] & KEPT, 0, 0, 0, 0];
    // SAFETY: as above, but it reads them.
    checked(unsafe { libc::syscall(libc::SYS_capset, &mut header, &sets) } as _).map(drop)
}
