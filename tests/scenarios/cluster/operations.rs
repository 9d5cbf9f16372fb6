//! Draining, stopping, backups and keeping caches small.

use std::fs;

use nix::sys::signal::Signal;

use super::{
    harness::{Cluster, Gate, assert_refused, block_on, coordinator_command, gated, joined, until},
    puppet::Puppet,
};
use crate::{project, project::Judged};

/// It takes two runs.
const TWICE: [&str; 6] = ["--modes", "isolated", "--confidence", "0.25", "--no-fork", "--"];

fn one_test(flags: &[&str]) -> Option<Cluster> {
    let project = project::Project::on(crate::python::environment("bare")?);
    Some(Cluster::start(gated(project).file("test_a.py", "def test_a(): pass"), flags))
}

#[test]
fn sigterm_lets_a_worker_deliver_its_run() {
    let Some(cluster) = one_test(&[]) else { return };
    let (gate, mut worker, mut job) = (Gate::of(&cluster), cluster.worker("a"), cluster.submit(&TWICE));
    let held = gate.hold_next();
    worker.signal(Signal::SIGTERM);
    until(|| cluster.ask(&["workers"]).stdout.contains("stopping"));
    drop((gate, held));
    assert_eq!((worker.end().status, cluster.matrix().len(), cluster.metric("workers")), (0, 1, 0));
    let _next = cluster.worker("b");
    job.judged().assert_verdicts(1, &[]);
}

#[test]
fn sigterm_lets_the_coordinator_take_the_runs_that_are_going() {
    let Some(mut cluster) = one_test(&["--drain-timeout", "10m"]) else { return };
    let (gate, _worker, mut job) = (Gate::of(&cluster), cluster.worker("a"), cluster.submit(&TWICE));
    let held = gate.hold_next();
    cluster.coordinator.signal(Signal::SIGTERM);
    cluster.coordinator.says("stopping once");
    drop((gate, held));
    cluster.coordinator.says("\"stopped\"");
    assert_eq!((cluster.matrix().len(), cluster.start_again()), (1, 0));
    job.judged().assert_verdicts(1, &[]);
}

#[test]
fn a_drained_worker_ends_its_run_and_stays_drained_across_a_restart() {
    let Some(mut cluster) = one_test(&["--lease", "6s"]) else { return };
    let (gate, status) = (Gate::of(&cluster), cluster.project.beside("status"));
    let (worker, mut job) =
        (joined(cluster.worker_command("a").arg("--status-file").arg(&status)), cluster.submit(&TWICE));
    let held = gate.hold_next();
    assert_eq!((cluster.ask(&["drain", "a"]).status, fs::read_to_string(status).unwrap()), (0, "connected\n".into()));
    assert!(cluster.ask(&["workers"]).stdout.contains("draining"));
    drop((gate, held));
    job.says("waits for a worker");
    worker.says("drained");

    cluster.restart(Signal::SIGTERM);
    until(|| cluster.ask(&["workers"]).stdout.contains("drained"));
    assert_eq!(cluster.matrix().len(), 1);
    assert_refused(&cluster.ask(&["drain", "b"]), "no worker called \"b\"");
    cluster.ask(&["drain", "a", "--undo"]);
    job.judged().assert_verdicts(1, &[]);
}

#[test]
fn a_backup_of_a_store_in_use_has_its_ended_and_its_running_jobs() {
    let mut cluster = Cluster::bare(&["--lease", "10m"]);
    let finish = |cluster: &Cluster, job: &str| {
        block_on(async {
            let client = cluster.client();
            Puppet::join(&client, 3).await.finish(&client, job).await;
        });
        Judged::from(cluster.ask(&["report", job, "--json", "-"]))
    };
    cluster.submit(&["--detach"]).end();
    let ended = finish(&cluster, "1");
    cluster.submit(&["--detach", "--require", "gpu"]).end();
    assert_refused(
        &coordinator_command(&cluster.project, &[]).output().unwrap().into(),
        "is held by the coordinator in process",
    );
    let back_up = || cluster.project.ask(&["backup", "--store", "../store", "../copy"]);
    assert_eq!(back_up().status, 0);
    assert_refused(&back_up(), "exists already");

    cluster.coordinator.signal(Signal::SIGTERM);
    cluster.coordinator.says("\"stopped\"");
    assert_eq!(cluster.project.shell("mv ../store ../lost && mv ../copy ../store").status, 0);
    cluster.start_again();
    assert_eq!(Judged::from(cluster.ask(&["report", "1", "--json", "-"])).report, ended.report);
    assert_eq!(cluster.metric("jobs_running"), 1);
    assert!(cluster.submit(&["--detach"]).end().stderr.contains("Uploaded 0 of 1 file"));
}

#[test]
fn old_jobs_are_removed_and_their_numbers_not_given_again() {
    let cluster = Cluster::bare(&["--keep-jobs", "1s"]);
    let submit = |key| cluster.submit(&["--detach", "--idempotency-key", key]).end().stdout;
    assert_eq!([submit("running"), submit("ended")], ["1\n", "2\n"]);
    cluster.ask(&["cancel", "2"]);
    cluster.coordinator.says("removed old jobs");
    assert_refused(&cluster.ask(&["report", "2"]), "there is no job 2");
    assert_eq!([submit("running"), submit("ended")], ["1\n", "3\n"]);
}

#[test]
fn a_worker_keeps_its_cache_under_its_cap() {
    let cluster = Cluster::bare(&["--lease", "6s"]);
    let _worker = joined(cluster.worker_command("a").args(["--cache-size", "900 KiB"]));
    let cached = || {
        let files = walkdir::WalkDir::new(cluster.project.beside("worker-a/cache")).into_iter().flatten();
        files.filter(|file| file.metadata().is_ok_and(|found| found.len() == 250_000)).count()
    };
    for version in 0..5 {
        fs::write(cluster.project.path().join("data"), [version; 250_000]).unwrap();
        // The workspace is made before the runner is looked for.
        assert_refused(&cluster.ask(&["submit", "--python", "/nowhere/python"]), "cannot start the Python interpreter");
    }
    assert_eq!(cached(), 3, "one blob and two workspaces fit");
}
