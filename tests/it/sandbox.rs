//! `mcp_sandbox`, on the kernel's real Landlock. Every target is a file or a listener of the test's own.
#![cfg(target_os = "linux")]

use crate::assert_holds;
use crate::support::{Scratch, Server, bash, find_program, skip};
use serde_json::json;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;

/// A server whose tool runs its argument. None after a skip.
fn start(scratch: &Scratch, programs: &[&str]) -> Option<Server> {
    // SAFETY: a null pointer with this flag only asks for the version.
    let has_landlock = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) } > 0;
    if !has_landlock || programs.iter().any(|name| find_program(name).is_none()) {
        skip(&format!("needs Landlock and {programs:?}"));
        return None;
    }
    Some(scratch.serve(r#"mcp_tool t T code; tool_t() { eval "$code"; }"#))
}

#[test]
fn ordinary_programs_work_and_reach_nothing_but_their_paths() {
    let scratch = Scratch::new();
    let Some(mut server) = start(&scratch, &["git", "sqlite3", "perl"]) else { return };
    scratch.write("secret", "hidden\n");
    scratch.write("repo/a.txt", "needle\n");
    scratch.write("data/keep", "");
    scratch.write(".cache/app/a", "a\n");
    std::os::unix::fs::symlink("repo/a.txt", scratch.path.join(".linked")).unwrap();
    scratch.write(".gitconfig", "[user]\nname = T\nemail = t@example.com\n");
    std::os::unix::fs::symlink("../secret", scratch.path.join("repo/link")).unwrap();
    assert!(
        scratch
            .run(scratch.command(bash()).args(["-ec", "cd repo; git init -q; git add .; git commit -qm First"]), "")
            .status
            .success()
    );

    let allowed = [
        ("--read repo -- git -C repo log --format=%s", "First"),
        ("--read repo -- git -C repo status --short", ""),
        ("--read repo --read .gitconfig -- git -C repo config user.name", "T"),
        ("--read repo --read .cache/app -- git -C repo log --format=%s", "First"),
        ("--read .cache --read .cache/app --read .linked -- sh -c 'cat ~/.cache/app/a ~/.linked'", "a\nneedle"),
        ("--read repo -- grep -h needle repo/a.txt", "needle"),
        ("--read secret -- cat secret", "hidden"),
        ("--write data -- sqlite3 data/db 'create table t(a); insert into t values (7); select * from t'", "7"),
        ("--read data -- sqlite3 -readonly data/db 'select a from t order by random()'", "7"),
        ("-- sh -c 'f=$(mktemp) && echo a >$f && cat $f 2>/dev/null'", "a"),
    ];
    for (words, output) in allowed {
        assert_eq!(server.text("t", json!({"code": format!("mcp_sandbox {words}")})), output, "{words}");
    }
    let refused = [
        r#"--read repo -- git -C repo log --output="$PWD/written""#,
        "--read repo -- git -C repo log --output=a.txt",
        "--read repo -- cat secret",
        "--read repo -- cat repo/link",
        "--read repo -- rm repo/a.txt",
        "--read repo --write data -- ln repo/a.txt data/link",
        "--read data -- sqlite3 data/db 'drop table t'",
        "--read repo -- perl -e 'truncate \"repo/a.txt\", 0 or exit 1'",
        "--read repo -- perl -MFcntl -e 'sysopen F, \"repo/a.txt\", O_RDONLY | O_TRUNC or exit 1'",
        "-- sh -c 'echo a >&9' 9>>secret",
    ];
    for words in refused {
        let text = server.error_text("t", json!({"code": format!("mcp_sandbox {words}")}));
        assert!(!text.contains("hidden") && !text.contains("mcp_sandbox: "), "{words}: {text}");
    }
    assert!(
        !scratch.has("written") && scratch.read("repo/a.txt") == "needle\n" && scratch.read("secret") == "hidden\n"
    );
    let list = r#"mcp_sandbox -- perl -e 'print join " ", grep { open(F, "<&", $_) or open(F, ">&", $_) } 10..99'"#;
    assert_eq!(server.text("t", json!({"code": list})), "");
}

#[test]
fn no_socket_is_reached_without_net() {
    let scratch = Scratch::new();
    let Some(mut server) = start(&scratch, &["perl"]) else { return };
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _listeners = (
        UnixListener::bind(scratch.path.join("stream")).unwrap(),
        UnixDatagram::bind(scratch.path.join("datagram")).unwrap(),
    );
    let attempts = [
        format!("IO::Socket::INET->new(q({}))", tcp.local_addr().unwrap()),
        "IO::Socket::UNIX->new(q(stream))".into(),
        "socketpair(A, B, AF_UNIX, SOCK_DGRAM, 0) and send(A, 1, 0, pack_sockaddr_un(q(datagram)))".into(),
    ];
    for attempt in attempts {
        for (option, outcome) in [("", "refused"), ("--net", "reached")] {
            let code = format!(
                "mcp_sandbox --write . {option} -- perl -MIO::Socket -e 'print(({attempt}) ? q(reached) : q(refused))'"
            );
            assert_eq!(server.text("t", json!({"code": code})), outcome, "{attempt}");
        }
    }
}

#[test]
fn a_program_that_cannot_be_confined_does_not_run() {
    let scratch = Scratch::new();
    for (words, cause) in [
        ("--read missing -- touch ran", "--read missing: No such file"),
        ("touch ran", "usage: "),
        ("--write . --", "usage: "),
    ] {
        let ran = scratch.run_script(&format!("mcp_sandbox {words}"));
        assert!(ran.outcome() == (126, "") && ran.stderr.contains(cause), "{ran:?}");
    }
    // As on a kernel without Landlock.
    let hide_landlock = || {
        let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_landlock_create_ruleset as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
        // SAFETY: takes numbers.
        unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) };
        // SAFETY: the pointer is to a live program.
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) };
        Ok(())
    };
    let mut command = scratch.script("mcp_sandbox --write . -- touch ran");
    // SAFETY: the closure neither allocates nor takes a lock.
    let ran = scratch.run(unsafe { command.pre_exec(hide_landlock) }, "");
    assert_eq!((ran.outcome(), scratch.has("ran")), ((126, ""), false));
    assert_holds(&ran.stderr, "mcp_sandbox: it cannot be enforced here: the kernel has no Landlock");
}
