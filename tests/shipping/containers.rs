//! What `test-linux.sh` asks of Docker, here a mock that prints its arguments.

use crate::shell::{Verdict, mock_program, repository, script};
use crate::support::{Ran, Scratch};

/// The mock fails when its arguments hold `failing`.
fn test_linux(arguments: &[&str], failing: &str) -> Ran {
    let scratch = Scratch::new();
    let docker = format!(r#"echo "$*"; case $* in *"{failing}"*) exit 1; esac"#);
    let mut command = script(&scratch, "test-linux.sh");
    command.env("PATH", mock_program(&scratch, "docker", &docker)).env("BASE_IMAGE_ALPINE", "alpine:edge");
    scratch.run(command.args(arguments), "")
}

#[test]
fn both_images_are_built_and_run_each_on_its_own_base() {
    let outcome = test_linux(&[], "nothing");
    assert_eq!(
        outcome.succeeds().lines().collect::<Vec<_>>(),
        [
            "build --file scripts/docker/debian.Dockerfile --target test --tag mcpserver_core-test:debian .",
            "run --rm --init mcpserver_core-test:debian",
            "build --file scripts/docker/alpine.Dockerfile --target test --tag mcpserver_core-test:alpine \
             --build-arg BASE_IMAGE=alpine:edge .",
            "run --rm --init mcpserver_core-test:alpine",
            "Passed on debian alpine.",
        ]
    );
    for file in outcome.stdout.split(' ').filter(|word| word.ends_with(".Dockerfile")) {
        assert!(repository().join(file).is_file(), "{file}");
    }
}

#[test]
fn one_image_can_be_named() {
    assert!(!test_linux(&["alpine"], "nothing").succeeds().contains("debian"));
    test_linux(&["fedora"], "nothing").fails_with("usage: test-linux.sh [debian|alpine]");
}

#[test]
fn a_failure_in_either_image_fails_the_run_and_the_other_still_runs() {
    let outcome = test_linux(&[], "debian.Dockerfile");
    outcome.fails_with("failed on debian\n");
    assert_eq!(outcome.stdout.matches("run --rm").count(), 1, "{outcome:#?}");
    test_linux(&[], "--init mcpserver_core-test:alpine").fails_with("failed on alpine\n");
}
