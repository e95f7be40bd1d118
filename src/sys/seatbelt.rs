//! Confines a program by macOS's sandbox-exec(1). Linux compiles and tests this too.

use super::{SandboxPolicy, close_others_on_exec};
use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Command;

/// What any program needs to read.
pub const SYSTEM_PATHS: &str = "/usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot /Library/Apple \
    /Library/Developer /Applications/Xcode.app /opt/homebrew /opt/local /nix/store /etc /etc/resolv.conf \
    /var/db/dyld /var/db/timezone /var/select /dev/zero /dev/random /dev/urandom";

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
const BASE_PROFILE: &str = "(version 1)(deny default)(allow process-fork sysctl-read file-read-metadata)\
    (allow signal (target same-sandbox))(allow file-read* (literal \"/\"))\
    (allow mach-lookup (global-name \"com.apple.system.opendirectoryd.libinfo\"))";

/// A command that confines itself and then becomes `program`.
pub fn sandboxed(policy: &SandboxPolicy, program: &OsStr) -> io::Result<Command> {
    std::fs::metadata(SANDBOX_EXEC).map_err(|_| io::Error::other("the system has no sandbox-exec"))?;
    close_others_on_exec("/dev/fd")?;
    let mut command = Command::new(SANDBOX_EXEC);
    command.args(arguments(policy, program));
    Ok(command)
}

/// Paths go as parameters, never as profile text. The kernel matches them with links resolved.
fn arguments(policy: &SandboxPolicy, program: &OsStr) -> Vec<OsString> {
    let (mut words, mut profile) = (Vec::new(), String::from(BASE_PROFILE));
    let read = policy.read.iter().map(|path| (path, "file-read* process-exec"));
    let write = policy.write.iter().map(|path| (path, "file-read* file-write* process-exec"));
    for (index, (path, rights)) in read.chain(write).enumerate() {
        let Ok(path) = path.canonicalize() else { continue };
        profile += &format!("(allow {rights} (subpath (param \"P{index}\")))");
        let mut parameter = OsString::from(format!("-DP{index}="));
        parameter.push(path);
        words.push(parameter);
    }
    if policy.has_network {
        profile += "(allow network* system-socket mach-lookup)";
    }
    words.extend(["-p".into(), profile.into(), "--".into(), program.into()]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::path::PathBuf;

    #[test]
    fn each_path_that_exists_is_a_resolved_parameter_with_its_rights() {
        let folder = std::env::temp_dir().canonicalize().unwrap().join(format!("mcp-test-{}", super::super::random()));
        let odd = folder.join("\"))(allow default)");
        fs::create_dir_all(&odd).unwrap();
        std::os::unix::fs::symlink(&odd, folder.join("link")).unwrap();
        let (read, write) = (vec![folder.join("missing"), folder.join("link")], vec![folder.clone()]);
        let words = arguments(&SandboxPolicy { read, write, has_network: false }, "-program".as_ref());
        fs::remove_dir_all(&folder).unwrap();

        let rules = "(allow file-read* process-exec (subpath (param \"P1\")))\
            (allow file-read* file-write* process-exec (subpath (param \"P2\")))";
        let (read, write) = (format!("-DP1={}", odd.display()), format!("-DP2={}", folder.display()));
        assert_eq!(words, [&read, &write, "-p", &format!("{BASE_PROFILE}{rules}"), "--", "-program"]);
    }

    #[test]
    fn the_network_is_denied_unless_asked_for() {
        for has_network in [false, true] {
            let read = SYSTEM_PATHS.split(' ').map(PathBuf::from).collect();
            let words = arguments(&SandboxPolicy { read, write: Vec::new(), has_network }, "true".as_ref());
            let profile = words[words.len() - 3].to_str().unwrap();
            assert!(profile.starts_with("(version 1)(deny default)") && !profile.contains("file-write"), "{profile}");
            assert_eq!(profile.matches('(').count(), profile.matches(')').count(), "{profile}");
            assert_eq!(profile.contains("network"), has_network, "{profile}");
        }
    }

    #[test]
    fn without_sandbox_exec_there_is_no_command() {
        let policy = SandboxPolicy { read: Vec::new(), write: Vec::new(), has_network: false };
        let program = sandboxed(&policy, "true".as_ref()).map(|command| command.get_program().to_owned());
        let expected = if cfg!(target_os = "macos") {
            Ok(SANDBOX_EXEC.into())
        } else {
            Err("the system has no sandbox-exec".into())
        };
        assert_eq!(program.map_err(|error| error.to_string()), expected);
    }
}
