//! What goes wrong in the middle of a job changes no verdict.

use std::{fs, io::Read, process::Command};

use flakesift_core::report::{JobState, StopCode};
use nix::sys::signal::Signal;

use super::{
    harness::{Cluster, Gate, block_on, coordinator_command, gated},
    puppet::Puppet,
};
use crate::{project, python::missing};

#[test]
fn a_worker_is_killed() {
    let cluster = Cluster::polluted(project!("bare"));
    let (gate, workers, mut job) =
        (Gate::of(&cluster), ["0", "1"].map(|name| cluster.worker(name)), cluster.submit(&[]));
    let (mut held, worker, stored) = gate.hold_in_mid_job(&cluster);
    workers[worker.parse::<usize>().unwrap()].signal(Signal::SIGKILL);
    assert_eq!(held.read(&mut [0]).unwrap(), 0, "its test goes with it");
    let judged = job.judged();
    cluster.assert_undisturbed(&judged, &stored);
    judged.assert_says("leaked     test_a.state");
}

#[test]
fn the_coordinator_is_killed_and_restarted() {
    let mut cluster = Cluster::polluted(project!("bare").without_pytest());
    let (gate, _workers, mut job) =
        (Gate::of(&cluster), ["a", "b"].map(|name| cluster.worker(name)), cluster.submit(&[]));
    let (mut held, _, stored) = gate.hold_in_mid_job(&cluster);
    job.says("Job 1: 3 tests");
    cluster.restart(Signal::SIGKILL);
    assert_eq!(held.read(&mut [0]).unwrap(), 0, "the run of the old coordinator is stopped");
    let judged = job.judged();
    cluster.assert_undisturbed(&judged, &stored);
    judged.assert_says("Lost the coordinator");
    assert!(judged.text.matches("found OD").count() <= 1, "{}", judged.text);
}

#[test]
fn a_worker_is_frozen_past_its_lease_and_wakes() {
    let cluster = Cluster::polluted(project!("bare").without_pytest());
    let (gate, worker, mut job) = (Gate::of(&cluster), cluster.worker("a"), cluster.submit(&[]));
    let (held, _, stored) = gate.hold_in_mid_job(&cluster);
    worker.signal(Signal::SIGSTOP);
    drop(held);
    cluster.coordinator.says("went silent");
    worker.signal(Signal::SIGCONT);
    cluster.assert_undisturbed(&job.judged(), &stored);
    assert!(cluster.metric("expired_leases_total") > 0);
}

#[test]
fn connections_are_cut_and_the_run_that_was_going_still_counts() {
    let cluster = Cluster::start(
        gated(project!("bare").without_pytest()).file("test_a.py", crate::project::POLLUTED),
        &["--lease", "10m"],
    );
    let (gate, worker, mut job) = (Gate::of(&cluster), cluster.worker("a"), cluster.submit(&[]));
    let (held, _, stored) = gate.hold_in_mid_job(&cluster);
    cluster.proxy.lead_to(None);
    drop(held);
    worker.says("will keep trying");
    job.says("Lost the coordinator");
    cluster.proxy.lead_to(Some(cluster.grpc));
    cluster.assert_undisturbed(&job.judged(), &stored);
    assert_eq!(cluster.metric("expired_leases_total") + cluster.metric("faults_total"), 0);
}

#[test]
fn a_result_that_is_sent_twice_counts_once_and_one_that_was_acknowledged_outlasts_a_kill() {
    let mut cluster = Cluster::bare(&["--lease", "10m"]);
    let mut job = cluster.submit(&[]);
    block_on(async {
        let client = cluster.client();
        let mut worker = Puppet::join(&client, 2).await;
        let mut sent = Vec::new();
        // The listing, and three runs.
        for _ in 0..4 {
            sent.push(worker.execute().await);
            for result in sent.clone() {
                worker.send(result).await;
            }
        }
        cluster.restart(Signal::SIGKILL);
        assert_eq!(cluster.matrix().len(), 3);

        let mut worker = Puppet::join(&client, 2).await;
        let unsent = worker.execute().await;
        for result in sent.into_iter().chain([unsent]) {
            worker.send(result).await;
        }
        assert_eq!((cluster.matrix().len(), cluster.metric("dropped_results_total")), (4, 4));
        worker.finish(&client, "1").await;
    });
    let judged = job.judged();
    judged.assert_verdicts(2, &[]);
    assert_eq!(judged.report.tests[0].outcomes.total().passed, judged.report.policy.passes_needed);
}

#[test]
fn a_full_disk_ends_the_job_clearly_and_it_resumes_once_there_is_room() {
    let bulky = "import os, pytest\n@pytest.mark.parametrize('_', range(100))\ndef test_a(_): raise ValueError(os.urandom(1000).hex())";
    let project = gated(project!("bare")).file("test_a.py", bulky);
    if !Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        return missing("unshare, and user namespaces").unwrap_or_default();
    }
    let (store, plain) = (project.beside("store"), coordinator_command(&project, &[]));
    fs::create_dir(&store).unwrap();
    let mut on_a_small_disk = Command::new("unshare");
    on_a_small_disk.args(["-rm", "sh", "-c", "mount -t tmpfs -o size=8m small \"$0\" && exec \"$@\""]).arg(&store);
    on_a_small_disk.arg(plain.get_program()).args(plain.get_args());
    let cluster = Cluster::started_by(project, on_a_small_disk);
    let (gate, _worker, mut job) = (Gate::of(&cluster), cluster.worker("a"), cluster.submit(&[]));

    let held = gate.hold_next();
    let filler = format!("/proc/{}/root{}/filler", cluster.coordinator.id(), store.display());
    assert!(fs::write(&filler, vec![1; 9 << 20]).is_err());
    drop((gate, held));
    let judged = job.judged();
    assert_eq!((judged.status, judged.report.state), (2, JobState::Failed), "{}", judged.text);
    judged.assert_says("No space left on device");
    assert!(judged.report.tests.iter().all(|test| test.stopped.code == StopCode::Error));

    fs::remove_file(filler).unwrap();
    let resumed: project::Judged =
        cluster.command(&["submit", "--resume", "1", "--max-runs", "2", "--json", "-"]).output().unwrap().into();
    assert_eq!((resumed.status, resumed.report.cost.runs), (3, 2), "{}", resumed.text);
}

#[test]
fn a_run_that_keeps_killing_its_workers_ends_the_job() {
    let cluster = Cluster::start(gated(project!("bare")).file("test_a.py", "def test_a(): pass"), &["--lease", "2s"]);
    let (gate, mut job) = (Gate::of(&cluster), cluster.submit(&["--modes", "isolated", "--confidence", "0.1"]));
    for name in ["a", "b", "c", "d"] {
        let (worker, _held) = (cluster.worker(name), gate.hold_next());
        worker.signal(Signal::SIGKILL);
    }
    let judged = job.judged();
    assert_eq!((judged.status, judged.report.tests[0].failures.len()), (2, 0));
    judged.assert_says("a run of test_a.py::test_a keeps killing its workers");
}
