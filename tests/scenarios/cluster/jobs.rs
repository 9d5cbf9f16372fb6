//! Submitting, following and cancelling jobs.

use std::{fs, os::unix::fs::symlink};

use flakesift_core::report::{Cause, JobState, Verdict};
use nix::sys::signal::Signal;

use super::{
    harness::{Cluster, Process, assert_refused, block_on, joined},
    puppet::Puppet,
};
use crate::{
    project,
    project::{Judged, Project},
};

const ONCE: [&str; 4] = ["--modes", "original", "--confidence", "0.1"];

#[test]
fn a_worker_gets_the_project_and_its_variables_and_sets_it_up_once() {
    let tests = "
import os, subprocess
def test_it():
    assert os.getcwd() != os.environ['SUBMITTED_FROM'] and os.path.basename(os.getcwd()) == 'project'
    assert subprocess.check_output('./link') == b'ran\\n' and open('built').read() == 'blue\\n'
    assert os.environ['COLOUR'] == 'blue' and not os.path.exists('ignored')
    assert not [name for name in os.environ if 'TOKEN' in name and 'FLAKESIFT' in name]
";
    let project = project!("bare")
        .file("test_a.py", tests)
        .file("tool", "#!/bin/sh\necho ran")
        .file(".gitignore", "ignored")
        .file("ignored", "");
    project.shell("chmod +x tool");
    symlink("tool", project.path().join("link")).unwrap();
    let cluster = Cluster::start(project, &[]);
    let _worker = joined(cluster.worker_command("a").env("FLAKESIFT_TOKEN", "a-token-that-tests-must-not-see"));
    let (setups, from) =
        (cluster.project.beside("setups"), format!("SUBMITTED_FROM={}", cluster.project.path().display()));
    let setup = format!("echo $COLOUR$FLAKESIFT_TOKEN > built; echo >> {}", setups.display());
    let submit = || -> Judged {
        let arguments = [&ONCE[..], &["--setup", &setup, "--env", "COLOUR", "--env", &from]].concat();
        cluster.submit_command(&arguments).env("COLOUR", "blue").output().unwrap().into()
    };
    for (uploaded, set_up) in [("Uploaded 3 of 3 files", 1), ("Uploaded 0 of 3 files", 1), ("Uploaded 1 of 3 files", 2)]
    {
        fs::write(cluster.project.path().join("test_a.py"), format!("{tests}# {set_up}")).unwrap();
        let judged = submit();
        judged.assert_verdicts(1, &[]);
        judged.assert_says(uploaded);
        assert_eq!((judged.status, fs::read(&setups).unwrap().len()), (0, set_up));
    }
    let failed = cluster.submit(&["--setup", "echo no such package; exit 9"]).end();
    assert_refused(&failed, "the --setup command failed, with status 9");
    assert_refused(&failed, "no such package");
}

#[test]
fn a_failure_that_follows_a_worker_names_it_and_its_replay_file_comes_home() {
    let project =
        project!("bare").file("test_a.py", "import os\ndef test_a(): assert os.environ.get('WORKER') != 'odd'");
    let cluster = Cluster::start(project.without_pytest(), &[]);
    let _workers = ["odd", "even"].map(|name| cluster.worker(name));
    let judged = cluster.submit(&[]).judged();
    let test = judged.test("test_a.py::test_a");
    assert_eq!(
        (test.verdict, test.cause, test.workers.concat()),
        (Verdict::Nod, Some(Cause::Infrastructure), "odd".into()),
        "{}",
        judged.text
    );
    judged.assert_says("the worker odd");

    let command = test.reproduce.as_ref().unwrap().command.replacen("flakesift", env!("CARGO_BIN_EXE_flakesift"), 1);
    assert_eq!(
        ["", "WORKER=odd"].map(|variable| cluster.project.shell(&format!("{variable} {command}")).status),
        [0, 1]
    );
    assert!(cluster.ask(&["explain", "test_a"]).stdout.contains("failed 7 of 7 runs on odd"));

    // Whoever submitted the job with --detach has never had the file.
    fs::remove_dir_all(cluster.project.path().join(".flakesift/replays")).unwrap();
    assert_refused(&cluster.project.shell(&command), "give that with --coordinator");
    assert_eq!(cluster.project.shell(&format!("WORKER=odd {command} --coordinator {}", cluster.url())).status, 1);
}

#[test]
fn a_job_waits_for_a_worker_with_its_labels() {
    let cluster = Cluster::start(project!("bare").file("test_a.py", "def test_a(): pass"), &[]);
    let (_plain, mut job) =
        (cluster.worker("plain"), cluster.submit(&[&ONCE[..], &["--require", "gpu=large"]].concat()));
    job.says("waits for a worker with gpu=large");
    assert_eq!(cluster.metric("queue_depth"), 1);
    let _fitting = joined(cluster.worker_command("fitting").args(["--label", "gpu=large"]));
    job.judged().assert_verdicts(1, &[]);
    assert!(cluster.matrix().iter().all(|run| run.worker == "fitting"));
}

#[test]
fn a_job_can_be_detached_watched_cancelled_resumed_and_reported() {
    let cluster = Cluster::bare(&["--lease", "10m"]);
    let detach = || cluster.submit(&["--detach", "--idempotency-key", "build-7", "--modes", "original"]).end();
    assert_eq!([detach().stdout, detach().stdout], ["1\n", "1\n"]);
    assert_refused(&cluster.submit(&["--idempotency-key", "build-7", "--max-runs", "9"]).end(), "was used for job 1");

    let watch = || Process::start(&mut cluster.command(&["watch", "1", "--json", "-"]));
    let (mut leaves, mut stays) = (watch(), watch());
    leaves.says("waits for a worker");
    stays.says("waits for a worker");
    leaves.signal(Signal::SIGINT);
    assert!(leaves.end().status == 130 && cluster.ask(&["jobs"]).stdout.contains("running"));
    assert_eq!(cluster.ask(&["cancel", "1"]).status, 0);
    let cancelled = stays.judged();
    assert_eq!((cancelled.status, cancelled.report.state), (130, JobState::Interrupted));
    cancelled.assert_says("--resume 1");

    let mut resumed = Process::start(&mut cluster.command(&["submit", "--resume", "1", "--json", "-"]));
    resumed.says("waits for a worker");
    block_on(async {
        let client = cluster.client();
        Puppet::join(&client, 2500).await.finish(&client, "1").await;
    });
    let finished = resumed.judged();
    finished.assert_verdicts(2500, &[]);
    for command in ["report", "watch"] {
        assert_eq!(Judged::from(cluster.ask(&[command, "1", "--json", "-"])).report, finished.report);
    }
    assert_refused(&cluster.ask(&["cancel", "2"]), "there is no job 2");
}

#[test]
fn ctrl_c_cancels_a_submitted_job_as_it_does_a_local_one() {
    let cluster = Cluster::bare(&[]);
    let mut job = cluster.submit(&[]);
    job.says("waits for a worker");
    job.signal(Signal::SIGINT);
    assert_eq!(job.judged().status, 130);
    assert!(cluster.ask(&["jobs"]).stdout.contains("interrupted"));
}

#[test]
fn a_job_that_waits_is_undecided_and_another_projects_job_is_not_the_latest() {
    let cluster = Cluster::bare(&[]);
    let other = |project| {
        Project::on("python3".into())
            .file("flakesift.toml", format!("coordinator = {:?}\nproject = {project:?}", cluster.url()))
    };
    let (shop, bank) = (other("shop"), other("bank"));
    assert_eq!(shop.ask(&["submit", "--detach"]).stdout, "1\n");
    assert_refused(&bank.ask(&["quarantine", "propose"]), "there is no history yet");
    assert_eq!(bank.ask(&["submit", "--detach"]).stdout, "2\n");
    let shown = shop.ask(&["report"]);
    assert!(shown.status == 3 && shown.stdout.contains("Job 1 is still running"), "{}", shown.stdout);
}

#[test]
fn the_settings_file_can_name_the_coordinator() {
    let cluster = Cluster::bare(&[]);
    let settings = format!("coordinator = \"{}\"\nrequire = \"gpu\"\nsetup = \"true\"", cluster.url());
    let project = Project::on("python3".into()).file("flakesift.toml", settings);
    assert_eq!(project.ask(&["submit", "--detach"]).stdout, "1\n");
    assert!(project.ask(&["jobs"]).stdout.contains("running"));
    Process::start(&mut project.flakesift(&["watch", "1"])).says("waits for a worker with gpu");
    assert_refused(&cluster.project.ask(&["submit"]), "Give --coordinator URL");
}
