//! Runs the `console` blocks of the manual on the example, and checks that each command prints the lines under it.

use std::{fs, os::unix::fs::symlink, path::Path};

use flakesift_core::report::{Cause, Kind, Verdict};
use regex::Regex;

use crate::{
    cluster::harness::Cluster,
    history::commits::commit,
    project,
    project::{Judged, Project, Ran, copy_folder},
    python::succeed,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Half the runs of a default job show the same.
const SETTINGS: &str = "project = 'shop'\nconfidence = 0.9\nno-provoke = true\nseed = 1\nslots = 2\n";
/// Commits, durations, numbers, and the letters for a test's last runs.
const VARYING: &str = r"[0-9a-f]{10}|[0-9][0-9.,]*(?: (?:s|min)\b)?| [PF]+ ";

pub fn path_with_flakesift(first: &Path) -> String {
    let own = Path::new(env!("CARGO_BIN_EXE_flakesift")).with_file_name("");
    format!("{}:{}:{}", first.display(), own.display(), std::env::var("PATH").unwrap())
}

fn shell(project: &Project, line: &str) -> Ran {
    let mut command = project.command("sh");
    command
        .args(["-c", &format!("exec 2>&1; {line}")])
        .env("PATH", path_with_flakesift(&project.path().join(".venv/bin")));
    command.env_remove("CI").output().unwrap().into()
}

fn follow(project: &Project, page: &str) {
    let (text, varying) = (fs::read_to_string(Path::new(ROOT).join(page)).unwrap(), Regex::new(VARYING).unwrap());
    let masked = |line: &str| Vec::from_iter(varying.replace_all(line, " # ").split_whitespace()).join(" ");
    let blocks = Vec::from_iter(text.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap()));
    assert!(!blocks.is_empty(), "{page} has no example");
    for example in blocks.into_iter().flat_map(|block| block.split("\n$ ").skip(1)) {
        let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
        let Ran { status, stdout, .. } = shell(project, command);
        assert!(status <= 1, "{page}: {command}\n{stdout}");
        for line in expected.lines().filter(|line| *line != "...").map(masked) {
            assert!(
                stdout.lines().any(|own| masked(own).starts_with(&line)),
                "{page}: {command} lacks {line:?}:\n{stdout}"
            );
        }
    }
}

/// After the README's commands, which every page goes on from.
fn example(project: Project) -> Project {
    copy_folder(&Path::new(ROOT).join("example"), &project.path());
    symlink(project.python.ancestors().nth(2).unwrap(), project.path().join(".venv")).unwrap();
    let project = project.file("flakesift.toml", SETTINGS);
    fs::write(project.beside("home/.gitconfig"), "[user]\nname = flakesift\nemail = flakesift@example.invalid\n")
        .unwrap();
    commit(&project, ".gitignore", ".venv\n__pycache__\n*.xml\nflakesift.toml\n");
    follow(&project, "README.md");
    project
}

#[test]
fn the_readme_and_the_page_on_ci_hold_and_each_finding_is_reproduced() {
    let project = example(project!("bare"));
    let judged: Judged = shell(&project, "flakesift report --json - 2>../summary").into();
    let judged = Judged { text: fs::read_to_string(project.beside("summary")).unwrap(), ..judged };
    let (victim, brittle, nod) = (
        "test_cart.py::test_total",
        "test_stock.py::test_tea_is_in_stock",
        "test_cart.py::test_voucher_has_three_digits",
    );
    judged.assert_verdicts(8, &[(victim, Verdict::Od), (brittle, Verdict::Od), (nod, Verdict::Nod)]);
    assert_eq!((judged.status, judged.text.contains('\x1b')), (1, false));
    judged.assert_says("5 non-flaky: a failure rate above");
    project.assert_victim(&judged, victim, &["test_settings.py::test_set_currency"]);

    let (brittle, nod) = (judged.test(brittle), judged.test(nod));
    assert_eq!((brittle.kind, nod.cause), (Some(Kind::Brittle), Some(Cause::RandomSeed)));
    assert_eq!(brittle.culprits, [["test_stock.py::test_restock"]]);
    let [of_brittle, of_nod] = [brittle, nod].map(|test| test.reproduce.clone().unwrap());
    let commands = [of_brittle.command, of_brittle.passing_command.unwrap(), of_nod.command];
    assert_eq!(commands.map(|command| shell(&project, &command).status), [1, 0, 1]);

    fs::remove_file(project.path().join("flakesift.toml")).unwrap();
    follow(&project, "docs/ci.md");
}

#[test]
#[ignore = "slow"]
fn the_other_pages_hold() {
    let project = example(project!("bare"));
    succeed(project.command("cp").args(["-a", ".", "../start"]));
    for page in ["suite", "one-test", "fixing", "owners", "history", "statistics", "sandbox", "runners"] {
        follow(&project, &format!("docs/{page}.md"));
        succeed(project.command("sh").args(["-c", "find . -mindepth 1 -delete && cp -a ../start/. ."]));
    }
}

#[test]
#[ignore = "slow"]
fn the_page_on_clusters_holds() {
    let project = project!("bare");
    copy_folder(&Path::new(ROOT).join("example"), &project.path());
    let cluster = Cluster::start(project, &[]);
    let _worker = cluster.worker("first");
    let settings = format!("{SETTINGS}coordinator = '{}'\n", cluster.url());
    fs::write(cluster.project.path().join("flakesift.toml"), settings).unwrap();
    follow(&cluster.project, "docs/cluster.md");
}
