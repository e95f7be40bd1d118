//! Refuses, by seccomp(2), the system calls that would get round Landlock.

use super::checked;
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use std::io;

/// Offsets in `seccomp_data`. Only an argument's low half counts, which comes first on both processors.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
/// Calls of the x32 ABI have other numbers, from here up.
const X32: u32 = 0x4000_0000;

/// `guards_truncation` is whether Landlock does.
pub fn install(has_network: bool, guards_truncation: bool) -> io::Result<()> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => 0xC000_003E,
        "aarch64" => 0xC000_00B7,
        other => return Err(io::Error::other(format!("there is no filter for {other}"))),
    };
    let absent = refuse(libc::ENOSYS);
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, architecture, 1, 0), absent];
    program.extend([load(NUMBER), jump(BPF_JGE, X32, 0, 1), absent]);
    // A ring makes sockets unseen, and `openat2` keeps its flags where no filter can read them.
    program.extend([libc::SYS_io_uring_setup, libc::SYS_openat2].into_iter().flat_map(|call| deny(call, libc::ENOSYS)));
    // This one types into the terminal.
    program.extend(deny_if(libc::SYS_ioctl, 1, !0, libc::TIOCSTI as _));
    let truncates_unwritten = |call, flags| deny_if(call, flags, 3 | libc::O_TRUNC as u32, libc::O_TRUNC as u32);
    program.extend(truncates_unwritten(libc::SYS_openat, 2));
    #[cfg(target_arch = "x86_64")]
    program.extend(truncates_unwritten(libc::SYS_open, 1));
    if !guards_truncation {
        program.extend(deny(libc::SYS_truncate, libc::EACCES));
    }
    if !has_network {
        program.extend([libc::SYS_socket, libc::SYS_connect].into_iter().flat_map(|call| deny(call, libc::EACCES)));
        // A pair of datagram sockets can send to any address. For Unix sockets, raw means datagram.
        program.extend(deny_if(libc::SYS_socketpair, 1, 0xe, libc::SOCK_DGRAM as u32));
    }
    program.push(statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the pointer is to a live program, which the kernel copies.
    checked(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) }).map(drop)
}

fn deny(call: c_long, errno: i32) -> [sock_filter; 3] {
    [load(NUMBER), jump(BPF_JEQ, call as u32, 0, 1), refuse(errno)]
}

/// Refuses the call if that argument, masked, has this value.
fn deny_if(call: c_long, argument: u32, mask: u32, value: u32) -> [sock_filter; 6] {
    let (load_argument, apply_mask) = (load(ARGUMENTS + 8 * argument), statement(BPF_ALU | BPF_AND, mask));
    [
        load(NUMBER),
        jump(BPF_JEQ, call as u32, 0, 4),
        load_argument,
        apply_mask,
        jump(BPF_JEQ, value, 0, 1),
        refuse(libc::EACCES),
    ]
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn refuse(errno: i32) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` instructions if the test holds, and `jf` if not.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}
