//! Starts the processes of a cluster, and holds a job still at a chosen moment.

use std::{
    collections::HashSet,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::net::{UnixListener, UnixStream},
    process::{Child, Command, Stdio},
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use flakesift_client::{Client, Connection};
use flakesift_coordinator::store::{JobId, Store, StoreError};
use flakesift_core::{report::Verdict, run::RunRecord};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use super::proxy::Proxy;
use crate::project::{Judged, POLLUTED, Project, QUICK, Ran};

/// Only for a scenario that has gone wrong, so that it fails and does not hang.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Before each test, tells the gate which worker it is on, and waits to be let through.
const GATED: &str = "
import os, socket
def pytest_runtest_setup():
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(os.environ['GATE'])
            line.sendall(os.environ['WORKER'].encode() + b'\\n')
            line.recv(1)
        except OSError:
            pass
";

/// A process whose standard error can be waited on. It is killed when this is dropped.
pub struct Process {
    child: Child,
    /// All of it so far, and whether that is all.
    log: Arc<(Mutex<(String, bool)>, Condvar)>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) =
            (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::<(Mutex<(String, bool)>, Condvar)>::default());
        let shared = log.clone();
        thread::spawn(move || {
            for line in lines.map_while(Result::ok).map(Some).chain([None]) {
                let (text, is_closed) = &mut *shared.0.lock().unwrap();
                *is_closed = line.is_none();
                text.extend(line.map(|line| line + "\n"));
                shared.1.notify_all();
            }
        });
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        self.log.0.lock().unwrap().0.clone()
    }

    /// The first line with these words.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        let is_pending = |(text, is_closed): &mut (String, bool)| !text.contains(words) && !*is_closed;
        drop(self.log.1.wait_timeout_while(self.log.0.lock().unwrap(), LONGEST_WAIT, is_pending));
        let log = self.log();
        log.lines()
            .find(|line| line.contains(words))
            .unwrap_or_else(|| panic!("{words:?} is not in:\n{log}"))
            .to_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn end(&mut self) -> Ran {
        let (mut pipe, reading) =
            (self.child.stdout.take().unwrap(), |pipe: &mut dyn Read| std::io::read_to_string(pipe).unwrap());
        let stdout = thread::spawn(move || reading(&mut pipe));
        let is_open = |(_, is_closed): &mut (String, bool)| !*is_closed;
        let has_hung =
            self.log.1.wait_timeout_while(self.log.0.lock().unwrap(), LONGEST_WAIT, is_open).unwrap().1.timed_out();
        assert!(!has_hung, "it did not end:\n{}", self.log());
        Ran {
            status: self.child.wait().unwrap().code().unwrap_or(-1),
            stdout: stdout.join().unwrap(),
            stderr: self.log(),
        }
    }

    pub fn judged(&mut self) -> Judged {
        self.end().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Cluster {
    pub coordinator: Process,
    pub proxy: Proxy,
    /// The coordinator's own addresses.
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    flags: Vec<String>,
    // Last, so that its folders outlive the processes.
    pub project: Project,
}

pub fn coordinator_command(project: &Project, flags: &[&str]) -> Command {
    let mut command =
        project.flakesift(&["coordinator", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json"]);
    command.arg("--store").arg(project.beside("store")).args(flags);
    command
}

impl Cluster {
    pub fn start(project: Project, flags: &[&str]) -> Self {
        let command = coordinator_command(&project, flags);
        Self { flags: flags.iter().map(|&flag| flag.into()).collect(), ..Self::started_by(project, command) }
    }

    /// For scenarios that run no tests.
    pub fn bare(flags: &[&str]) -> Self {
        Self::start(Project::on("python3".into()).file("test_a.py", "def test_a(): pass"), flags)
    }

    /// A polluter, its victim and a bystander, which wait at the [`Gate`].
    pub fn polluted(project: Project) -> Self {
        Self::start(gated(project).file("test_a.py", POLLUTED), &["--lease", "3s"])
    }

    pub fn started_by(project: Project, mut command: Command) -> Self {
        let (coordinator, proxy) = (Process::start(&mut command), Proxy::start());
        let [grpc, http] = addresses(&coordinator);
        proxy.lead_to(Some(grpc));
        Self { coordinator, proxy, grpc, http, flags: Vec::new(), project }
    }

    /// Ends the coordinator by `signal`, starts another on its store, and gives the first one's exit status.
    pub fn restart(&mut self, signal: Signal) -> i32 {
        self.coordinator.signal(signal);
        self.start_again()
    }

    pub fn start_again(&mut self) -> i32 {
        let status = self.coordinator.end().status;
        self.proxy.lead_to(None);
        let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        self.coordinator = Process::start(&mut coordinator_command(&self.project, &flags));
        [self.grpc, self.http] = addresses(&self.coordinator);
        self.proxy.lead_to(Some(self.grpc));
        status
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.proxy.address)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.project.flakesift(arguments);
        command.env("FLAKESIFT_COORDINATOR", self.url());
        command
    }

    pub fn ask(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// With one slot, in a folder that has nothing of the project.
    pub fn worker_command(&self, name: &str) -> Command {
        let folder = self.project.beside(&format!("worker-{name}"));
        fs::create_dir_all(&folder).unwrap();
        let mut command = self.command(&["worker", "--slots", "1", "--name", name, "--work-dir", "cache"]);
        command.current_dir(folder).env("WORKER", name).env("GATE", self.project.beside("gate"));
        command
    }

    pub fn worker(&self, name: &str) -> Process {
        joined(&mut self.worker_command(name))
    }

    pub fn submit_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&["submit", "--json", "-", "--seed", "1"]);
        command.args(self.project.runner_flags());
        command.args(["--confidence", QUICK].iter().filter(|_| !arguments.contains(&"--confidence"))).args(arguments);
        command
    }

    pub fn submit(&self, arguments: &[&str]) -> Process {
        Process::start(&mut self.submit_command(arguments))
    }

    /// Needs a runtime.
    pub fn client(&self) -> Client {
        Client::new(Connection::to(&self.url(), None, Default::default()).unwrap()).with_patience(LONGEST_WAIT)
    }

    pub fn matrix(&self) -> Vec<RunRecord> {
        self.matrix_of(1)
    }

    fn matrix_of(&self, job: u64) -> Vec<RunRecord> {
        let mut records = Vec::new();
        let keep = |record| {
            records.push(record);
            Ok::<_, StoreError>(())
        };
        Store::open(&self.project.beside("store")).unwrap().each_run(JobId(job), keep).unwrap();
        records
    }

    /// The whole response.
    pub fn get(&self, path: &str, token: &str) -> String {
        let mut connection = TcpStream::connect(self.http).unwrap();
        write!(connection, "GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        std::io::read_to_string(connection).unwrap()
    }

    pub fn metric(&self, name: &str) -> u64 {
        let metrics = self.get("/metrics", "");
        let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("flakesift_{name} "))?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in:\n{metrics}"))
    }

    /// Checks what must hold of [`Self::polluted`] after any fault. `stored_before` are runs from before it.
    #[track_caller]
    pub fn assert_undisturbed(&self, judged: &Judged, stored_before: &[RunRecord]) {
        judged.assert_verdicts(3, &[("test_a.py::test_victim", Verdict::Od)]);
        assert_eq!(
            (judged.status, &judged.report.tests[0].culprits[0][..]),
            (1, &["test_a.py::test_polluter".to_owned()][..])
        );
        let matrix = self.matrix();
        assert!(!stored_before.is_empty() && matrix.starts_with(stored_before), "a stored result was lost");
        assert_eq!(
            matrix.iter().map(|run| &run.spec).collect::<HashSet<_>>().len(),
            matrix.len(),
            "a run counts twice"
        );
        assert_eq!(judged.report.cost.runs, matrix.len() as u64);
        let mut failures = matrix.iter().flat_map(|run| &run.result.non_passes);
        assert!(failures.all(|non_pass| non_pass.failure.message.contains("'dirty'")), "a fault became a failure");
    }
}

pub fn gated(project: Project) -> Project {
    project.file("conftest.py", GATED)
}

pub fn joined(worker: &mut Command) -> Process {
    let worker = Process::start(worker);
    worker.says("connected");
    worker
}

fn addresses(coordinator: &Process) -> [SocketAddr; 2] {
    let listening: Value = serde_json::from_str(&coordinator.says("listening")).unwrap();
    ["address", "http"].map(|field| listening[field].as_str().unwrap().parse().unwrap())
}

/// Tests wait at it while it exists.
pub struct Gate(UnixListener);

impl Gate {
    pub fn of(cluster: &Cluster) -> Self {
        Self(UnixListener::bind(cluster.project.beside("gate")).unwrap())
    }

    /// The next test to come, with its worker's name. It waits until the connection is dropped.
    pub fn hold_next(&self) -> (UnixStream, String) {
        let (line, mut worker) = (self.0.accept().unwrap().0, String::new());
        BufReader::new(&line).read_line(&mut worker).unwrap();
        (line, worker.trim().to_owned())
    }

    /// Holds one test once some runs are stored, and lets all others through. Also gives those runs.
    pub fn hold_in_mid_job(self, cluster: &Cluster) -> (UnixStream, String, Vec<RunRecord>) {
        self.hold_in(1, cluster)
    }

    pub fn hold_in(self, job: u64, cluster: &Cluster) -> (UnixStream, String, Vec<RunRecord>) {
        loop {
            let ((line, worker), stored) = (self.hold_next(), cluster.matrix_of(job));
            if stored.len() >= 4 {
                return (line, worker, stored);
            }
        }
    }
}

/// Asks until the answer is yes.
#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed() < LONGEST_WAIT, "it never came to hold");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_refused(ran: &Ran, words: &str) {
    assert!(
        ran.status == 2 && ran.stderr.contains(words),
        "status {}, and {words:?} is not in:\n{}",
        ran.status,
        ran.stderr
    );
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(future)
}
