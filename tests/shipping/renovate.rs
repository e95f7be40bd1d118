//! Renovate's patterns and the workflow's script, against a lock that `vendor.sh` wrote.

use serde_json::Value;

use crate::consumer::{Consumer, LOCK, SHIM};
use crate::shell::{Verdict, copy_from_repository, git, read, repository};
use crate::support::{self, Scratch};

/// Returns what the last group of `pattern` captures. Our patterns keep to
/// the syntax that Renovate shares with Bash, but for the names of groups.
fn capture(pattern: &Value, text: &str) -> String {
    let pattern = pattern.as_str().unwrap();
    let pattern = pattern.replace("?<currentValue>", "").replace("?<packageName>", "");
    let matcher = r#"[[ $2 =~ $1 ]] && printf %s "${BASH_REMATCH[${#BASH_REMATCH[@]} - 1]}""#;
    let scratch = Scratch::new();
    scratch.run(scratch.command(support::bash()).args(["-c", matcher, "-", &pattern, text]), "").succeeds().to_owned()
}

#[test]
fn the_example_finds_the_version_and_source_and_its_bump_is_enough() {
    let Some(consumer) = Consumer::vendored() else { return };
    let config = read(&repository().join("docs/examples/renovate/renovate.json"));
    let config: Value = serde_json::from_str(&config).unwrap();
    let manager = &config["customManagers"][0];
    let file_pattern = manager["managerFilePatterns"][0].as_str().unwrap();
    assert_eq!(capture(&file_pattern.trim_matches('/').into(), LOCK), LOCK);

    let patterns = &manager["matchStrings"];
    let lock = consumer.read(LOCK);
    let commented = format!("# Was version=v0.9.0 from source=elsewhere\n{lock}");
    for text in [&lock, &commented, &lock.replace('\n', "\r\n")] {
        assert_eq!(capture(&patterns[0], text), "v1.0.0");
        assert_eq!(capture(&patterns[1], text), consumer.upstream.http_url());
    }

    consumer.bump();
    consumer.vendor(&[]).succeeds();
    assert_eq!(consumer.read(SHIM), "shim v1.1.0\n");
    assert_eq!(capture(&patterns[0], &consumer.read(LOCK)), "v1.1.0");
}

#[test]
fn the_workflow_vendors_a_bumped_lock_on_any_branch_and_nothing_else() {
    let Some(consumer) = Consumer::vendored() else { return };
    let workflow = read(&repository().join("docs/examples/renovate/vendor.yml"));
    assert!(!workflow.lines().any(|line| line.contains("head_ref") && !line.trim().starts_with("ref:")));
    let step = workflow.split("run: |\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let scratch = &consumer.scratch;
    let in_clone = |arguments: &[&str]| git(scratch, &[&["-C", "repository"], arguments].concat());
    let commit_and_run = || {
        in_clone(&["add", "--all"]);
        in_clone(&["commit", "-m", "Change"]);
        in_clone(&["push", "--set-upstream", "../origin", "HEAD"]);
        let mut command = scratch.command(support::bash());
        command.args(["-ec", step]).current_dir(consumer.path("")).env("GITHUB_OUTPUT", consumer.outside("output"));
        consumer.run(&mut command).succeeds();
        let show = ["-C", "origin", "show", &format!("deps/all-minor:{SHIM}")].map(String::from);
        scratch.run(scratch.command("git").args(show), "").stdout
    };
    copy_from_repository(&consumer.path(""), &["scripts/vendor.sh"]);
    git(scratch, &["init", "--bare", "origin"]);
    in_clone(&["init"]);
    in_clone(&["checkout", "-b", "deps/all-minor"]);

    // An edit is for `--check` to report.
    consumer.write(SHIM, "edited\n");
    assert_eq!((commit_and_run(), scratch.read("output")), ("edited\n".into(), String::new()));
    consumer.bump();
    assert_eq!(commit_and_run(), "shim v1.1.0\n");
    assert_eq!(scratch.read("output"), format!("commit={}", scratch.read("origin/refs/heads/deps/all-minor")));
    consumer.check().succeeds();
}

#[test]
fn an_unanchored_pattern_from_bash_mcp_sdk_matches_once() {
    let Some(consumer) = Consumer::vendored() else { return };
    let lock = consumer.read(LOCK);
    let matches: Vec<_> = lock.lines().filter(|line| line.contains("version=")).collect();
    assert_eq!(matches, ["version=v1.0.0"]);
}
