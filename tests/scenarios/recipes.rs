//! What `flakesift init` writes, and its GitLab pipelines over several commits with a cache between them.

use std::{fs, time::Duration};

use crate::{
    history::{
        bare,
        commits::{commit, git},
    },
    manual::path_with_flakesift,
    owners::receiver,
    project::Ran,
    runners::fixture::Fixture,
};

#[test]
fn init_fits_the_workflow_to_the_project_and_replaces_nothing() {
    let project = bare().file("web/package.json", r#"{ "jest": {} }"#).file("web/yarn.lock", "");
    commit(&project, ".gitlab-ci.yml", "theirs");
    let read = |file: &str| fs::read_to_string(project.path().join(file)).unwrap();
    let ran = project.ask(&["init", "web"]);
    assert!(ran.stdout.contains("Add this to .gitlab-ci.yml: include: .gitlab/flakesift.yml"), "{}", ran.stderr);
    assert_eq!(project.ask(&["init", "web", "--ci", "github", "--", "make", "a: b"]).status, 0);
    assert!(read("web/flakesift.toml").ends_with("runner = \"jest\"\n") && read(".gitlab-ci.yml") == "theirs");
    for (file, command) in
        [(".gitlab/flakesift.yml", "-- yarn test\n"), (".github/workflows/flakesift.yml", "-- make 'a: b'\n")]
    {
        let workflow = read(file);
        assert!(
            [command, "PROJECT_FOLDER: \"web\"", "yarn install"].iter().all(|part| workflow.contains(part)),
            "{workflow}"
        );
        assert!(!workflow.contains("pytest"), "{workflow}");
    }
}

const VICTIM: &str = "package shop\n\nimport (\n\t\"os\"\n\t\"testing\"\n)\n
func TestSettings(t *testing.T) { os.Setenv(\"CURRENCY\", \"EUR\") }

func TestTotal(t *testing.T) {\n\tif os.Getenv(\"CURRENCY\") != \"\" {\n\t\tt.Fatal(\"it is in euros\")\n\t}\n}\n";

#[test]
#[ignore = "it needs gitlab-ci-local"]
fn the_gitlab_recipe_survives_a_known_flake_stops_a_regression_and_tells_the_owner() {
    let Some(fixture) = Fixture::needing(&["gitlab-ci-local", "rsync", "go"]) else { return };
    let fixture = fixture.file("go.mod", "module shop\n\ngo 1.20\n").file("CODEOWNERS", "* @shop\n");
    let (project, (address, received)) = (&fixture.project, receiver(0));
    commit(project, "shop_test.go", VICTIM);
    assert_eq!(project.ask(&["init", "--ci", "gitlab"]).status, 0);
    let (path, shorter) = (project.path().join(".gitlab/flakesift.yml"), "--confidence 0.8 --no-provoke");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("--budget 30m --deepen", shorter)).unwrap();
    let main = commit(project, ".gitignore", ".gitlab-ci-local\nflakesift-*.*\n");
    git(project, &["remote", "add", "origin", "https://gitlab.invalid/acme/shop.git"]);

    let pipeline = |job: &str, variables: &[&str]| -> Ran {
        let mut command = project.command("gitlab-ci-local");
        command.args([job, "--force-shell-executor", "--shell-isolation", "--no-color", "--variable"]);
        command
            .arg(format!("FLAKESIFT_WEBHOOK=@shop={address}"))
            .args(variables.iter().flat_map(|own| ["--variable", own]));
        fixture.at_home(&mut command).env("GIT_CONFIG_GLOBAL", project.beside("gitconfig"));
        command.env("PATH", path_with_flakesift(&project.beside("home"))).output().unwrap().into()
    };
    let expect = |ran: Ran, passes: bool, words: &str| {
        let text = ran.stdout + &ran.stderr;
        assert!((ran.status == 0) == passes && text.contains(words), "{words:?}:\n{text}");
    };
    let push = ["CI_PIPELINE_SOURCE=push", "CI_COMMIT_BRANCH=main", "CI_DEFAULT_BRANCH=main"];
    expect(pipeline("flakesift-test", &push), false, "new failure");
    expect(pipeline("flakesift-night", &["CI_PIPELINE_SOURCE=schedule"]), true, "1 imported report added");
    assert!(received.recv_timeout(Duration::ZERO).unwrap().body.contains("shop_test.go::TestTotal"));
    commit(project, "notes.txt", "");
    expect(pipeline("flakesift-test", &push), true, "known flake");

    git(project, &["switch", "--quiet", "--create", "change"]);
    commit(project, "more_test.go", "package shop\n\nimport \"testing\"\n\nfunc TestMore(t *testing.T) { t.Fail() }\n");
    let base = format!("CI_MERGE_REQUEST_TARGET_BRANCH_SHA={main}");
    let request = ["CI_PIPELINE_SOURCE=merge_request_event", &base, "CI_MERGE_REQUEST_DIFF_BASE_SHA=none"];
    expect(pipeline("flakesift-test", &request), false, "1 real failure, 1 excused failure");
    expect(pipeline("flakesift-gate", &request), false, "broken  more_test.go::TestMore");
}
