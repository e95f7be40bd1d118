//! `vendor.sh` gives the same result in any environment as in a bare one.

use std::fs;

use crate::consumer::Consumer;
use crate::shell::{Verdict, repository, snapshot};
use crate::support::{Scratch, bash};

#[test]
fn no_variable_or_personal_setting_changes_the_result() {
    let Some(consumer) = Consumer::empty() else { return };
    let home = &consumer.scratch;
    home.write_executable("hooks/reference-transaction", "#!/bin/sh\n: >~/hooked; exit 1");
    let hooks = consumer.outside("hooks").display().to_string();
    let settings = "[init]\ndefaultObjectFormat = sha256\ndefaultRefFormat = reftable\n[safe]\nbareRepository = explicit\n\
        [fetch]\nrecurseSubmodules = true\nprune = true\npruneTags = true\nall = true\n[gc]\nauto = 1\n";
    home.write("gitconfig", format!("{settings}[core]\nautocrlf = true\nhooksPath = {hooks}\n"));
    home.write("curl/.curlrc", "include\nwrite-out = done\n");
    home.write("bashrc", "shopt -s expand_aliases nocasematch; alias mv=false; set -Cu");
    let file = |name: &str| consumer.outside(name).display().to_string();
    let (gitconfig, curl, bashrc) = (file("gitconfig"), file("curl"), file("bashrc"));
    let environments: [&[(&str, &str)]; 14] = [
        &[("CDPATH", "."), ("TMPDIR", "-tmp")],
        &[("CDPATH", "."), ("TMPDIR", "tmp")],
        &[("GIT_DEFAULT_HASH", "sha256")],
        &[("GIT_NAMESPACE", "other")],
        &[("GIT_SHALLOW_FILE", &gitconfig), ("GIT_QUARANTINE_PATH", "x"), ("GIT_ALTERNATE_OBJECT_DIRECTORIES", "x")],
        &[("GIT_CONFIG_GLOBAL", &gitconfig)],
        &[("CURL_HOME", &curl)],
        &[("BASH_ENV", &bashrc)],
        &[("SHELLOPTS", "allexport:keyword:noclobber:noglob:nounset:physical")],
        &[("BASHOPTS", "extglob:failglob:nocasematch:nullglob:xpg_echo")],
        &[("POSIXLY_CORRECT", "1")],
        &[("BASH_FUNC_cat%%", "() { echo other; }"), ("cat", "() { echo other; }")],
        &[("LANG", "C.UTF-8"), ("PERL_UNICODE", "SDA"), ("IFS", "e")],
        &[("work", "/"), ("checking", "1"), ("folders", "other"), ("problems", "one")],
    ];

    let (source, releases) = (consumer.upstream.file_url(), consumer.upstream.releases_url());
    let arguments = ["--source", &source, "--releases", &releases, "--version=v1.0.0", "--platform=Linux-amd64", "lib"];
    let vendor = |environment: &[(&str, &str)]| {
        fs::remove_dir_all(consumer.path("")).unwrap();
        ["tmp", "-tmp"].iter().for_each(|name| fs::create_dir_all(consumer.path(name)).unwrap());
        let runs = [&arguments[..], &["--check"]].map(|arguments| {
            let ran = consumer.run(consumer.command(arguments).envs(environment.iter().copied()));
            (ran.status.code(), ran.stdout, ran.stderr)
        });
        (runs, snapshot(&consumer.path("")))
    };
    let bare = vendor(&[]);
    assert_eq!((bare.0[0].0, bare.0[1].0, bare.1.len()), (Some(0), Some(0), 4), "{bare:#?}");
    for environment in environments {
        assert_eq!(vendor(environment), bare, "{environment:?}");
    }
    assert!(!home.has("hooked"));
}

#[test]
fn our_own_lock_is_found_whatever_cdpath_says() {
    let scratch = Scratch::new();
    scratch.write("scripts/keep", "");
    let mut command = scratch.command(bash());
    command.args(["scripts/update-lock.sh", "--check"]).current_dir(repository()).env("CDPATH", &scratch.path);
    assert_eq!(scratch.run(&mut command, "").succeeds(), "");
}
