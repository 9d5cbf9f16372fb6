//! `flakesift test` around each toolchain's own command.
//!
//! Each fixture has the tests `early`, `flaky` and `sibling`, and `late` in a module of its own.

use std::fs;

use serde_json::Value;

use super::fixture::Fixture;
use crate::{
    cluster::{
        access::{TOKEN_FLAGS, TOKENS, with_tokens},
        harness::Cluster,
    },
    history::commits::commit,
    project,
    project::{Project, Ran},
    python,
    surface::assert_shape,
};

const IGNORED: &str =
    "target\nbuild\n.gradle\nnode_modules\n__pycache__\n*.xml\n!pom.xml\nCargo.lock\ntest-results\ncoverage\n";

struct TestJob {
    fixture: Fixture,
    command: String,
}

struct Tested {
    status: i32,
    json: Value,
    /// The tests, as often as they ran, in alphabetical order.
    ran: String,
    text: String,
}

impl TestJob {
    fn new(fixture: Fixture, command: &str) -> Self {
        fs::create_dir(fixture.project.beside("shared/turns")).unwrap();
        commit(&fixture.project, ".gitignore", IGNORED);
        Self { fixture, command: command.into() }
    }

    fn of_pytest(environment: &str, arguments: &str) -> Option<Self> {
        let command = format!("{} -m pytest {arguments}", python::environment(environment)?.display());
        Some(Self::new(Fixture::needing(&[])?.with("test_job/pytest"), &command))
    }

    /// `failing` are the fixtures' files, such as `flaky.once`.
    fn run_as(&self, command: &str, failing: &[&str]) -> Tested {
        let (turns, json) = (self.fixture.project.beside("shared/turns"), self.fixture.project.beside("test.json"));
        fs::remove_dir_all(&turns).and_then(|()| fs::create_dir(&turns)).unwrap();
        failing.iter().for_each(|file| fs::write(turns.join(file), "").unwrap());
        let script = format!("{} test --json {} {command}", env!("CARGO_BIN_EXE_flakesift"), json.display());
        let Ran { status, stdout, stderr } = self.fixture.shell(&script);
        let log = fs::read_to_string(turns.join("ran")).unwrap_or_default();
        let mut ran = Vec::from_iter(log.lines());
        ran.sort_unstable();
        let json = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();
        Tested { status, json, ran: ran.join(" "), text: stdout + &stderr }
    }

    fn run(&self, failing: &[&str]) -> Tested {
        self.run_as(&format!("-- {}", self.command), failing)
    }

    /// Has `flaky` fail and pass at one commit, and goes on to the next.
    #[track_caller]
    fn learn(&self, id: &str) {
        let new = self.run(&["flaky.once"]);
        new.assert(false, "new failure");
        assert_eq!((&new.json["tests"][0]["id"], &new.json["runs"]), (&id.into(), &1.into()), "{}", new.text);
        let green = self.run(&[]);
        assert_eq!((green.status, &green.json["total_tests"]), (0, &4.into()), "{}", green.text);
        commit(&self.fixture.project, "version", "2");
    }

    /// The known flake is excused, with just these tests run. So is a quarantined test that never passes.
    #[track_caller]
    fn check(&self, id: &str, ran: &str) {
        self.learn(id);
        let excused = self.run(&["flaky.once"]);
        excused.assert(true, "known flake");
        assert_eq!(excused.ran, ran, "{}", excused.text);
        assert_eq!(self.fixture.project.ask(&["quarantine", "add", id]).status, 0);
        self.run(&["flaky.always"]).assert(true, "quarantined");
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.fixture.project.path().join(file)).unwrap()
    }
}

impl Tested {
    #[track_caller]
    fn assert(&self, passes: bool, words: &str) {
        assert!(
            (self.status == 0) == passes && self.text.contains(words),
            "{}, {words:?}:\n{}",
            self.status,
            self.text
        );
    }
}

const JUST_THE_FLAKE: &str = "early flaky flaky late sibling";
const PYTEST_ID: &str = "test_a.py::test_flaky";
const JAVASCRIPT_ID: &str = "a.test.js::the (first) block::flaky";

#[test]
fn pytest_that_stops_early_runs_the_rest_and_keeps_its_report() {
    let Some(job) = TestJob::of_pytest("bare", "-x --junitxml=report.xml") else { return };
    job.learn(PYTEST_ID);
    // The second pytest has never run, so it leaves nothing out.
    let twice = job.run_as(&format!("-- sh -c '{0} && {0} --junitxml=other.xml'", job.command), &["flaky.once"]);
    twice.assert(true, "known flake");
    assert_eq!(twice.ran, "early early early flaky flaky flaky late late sibling sibling");
    assert!(job.read("report.xml").contains("no answer"));
    assert_shape("test", &twice.json);

    job.run_as(&format!("-- sh -c '{} && false'", job.command), &["flaky.once"]).assert(false, "did not pass without");
    // A test that has passed fails in the second start, which only the rerun reaches.
    let second = format!("-- sh -c '{0} && touch $TURNS/early.once && {0} -q'", job.command);
    job.run_as(&second, &["flaky.once"]).assert(false, "test_a.py::test_early");
    job.run(&["flaky.once", "late.once"]).assert(false, "new failure  test_z.py::test_late");
    job.run(&["flaky.always"]).assert(false, "still failing");
    fs::write(job.fixture.project.path().join("test_z.py"), "import os\ndef test_late(): os._exit(1)").unwrap();
    job.run(&["flaky.once"]).assert(false, "The process ended during test_z.py::test_late");
}

#[test]
fn a_known_flake_hides_nothing_that_only_the_whole_suite_shows() {
    let Some(job) = TestJob::of_pytest("bare", "") else { return };
    job.learn(PYTEST_ID);
    let (conftest, path) = (job.read("conftest.py"), job.fixture.project.path());
    let with = |command: &str, code: &str| {
        let state = "\nran = []\n@pytest.fixture(autouse=True)\ndef note(request): ran.append(request.node.name)\n";
        fs::write(path.join("conftest.py"), [&conftest, state, code].concat()).unwrap();
        job.run_as(&format!("-- sh -c '{} {command} || exit 2'", job.command), &["flaky.once"])
    };
    let victim = "def pytest_runtest_call(item): assert item.name != 'test_late' or 'test_early' not in ran";
    with("-x", victim).assert(false, "new failure  test_z.py::test_late");
    let check =
        "def pytest_sessionfinish(session):\n    if not session.exitstatus and len(ran) > 3: session.exitstatus = 1";
    with("", check).assert(false, "did not pass without");
    with("", "def pytest_terminal_summary(): 1 / (4 - len(ran))").assert(false, "ZeroDivisionError");
    let crash = "import ctypes\nc = ctypes.CDLL(None)\ndef pytest_runtest_call(item):
    if item.name == 'test_early': c['__cxa_atexit'](c.abort, None, None)";
    with("-p no:faulthandler", crash).assert(false, "ended during pytest's clean-up");

    // A test that has passed is not blamed for a repeat that lacks its neighbour.
    assert_eq!(job.fixture.project.ask(&["quarantine", "add", PYTEST_ID]).status, 0);
    let needs_it = "def pytest_unconfigure(): assert ran
def pytest_runtest_call(item): assert item.name != 'test_sibling' or 'test_flaky' in ran";
    with("", needs_it).assert(true, "quarantined");
}

#[test]
#[ignore = "slow"]
fn pytest_with_workers_and_a_threshold_of_coverage() {
    let Some(job) = TestJob::of_pytest("plugins", "-n 2 -p no:randomly --cov=. --cov-fail-under=90") else { return };
    job.check(PYTEST_ID, JUST_THE_FLAKE);
    commit(&job.fixture.project, "unused.py", &"a = 1\n".repeat(100));
    job.run(&["flaky.once"]).assert(false, "too little coverage");
    let shared = "import pytest\n@pytest.fixture(scope='session')\ndef db(): yield; 1 / 0\ndef test_late(db): pass\n";
    commit(&job.fixture.project, "test_z.py", shared);
    job.run(&[]).assert(false, "outside any test: the session fixture db");
}

#[test]
#[ignore = "slow"]
fn the_coverage_is_that_of_all_runs_together_and_of_the_project_alone() {
    let Some(job) = TestJob::of_pytest("plugins", "-x -p no:randomly") else { return };
    job.learn(PYTEST_ID);
    let coverage = job.command.replace(" -m pytest -x -p no:randomly", " -m coverage");
    let commands = [
        format!("-- {} --cov --cov-fail-under=100", job.command),
        format!("-- sh -c '{coverage} run -m pytest -x -p no:randomly && {coverage} report --fail-under=100'"),
    ];
    for command in &commands {
        job.run_as(command, &["flaky.once"]).assert(true, "known flake");
    }
    commit(&job.fixture.project, "test_unused.py", "def unused():\n    pass\n");
    for command in &commands {
        job.run_as(command, &["flaky.once"]).assert(false, "Coverage failure");
    }
}

#[test]
fn the_command_keeps_its_secrets_its_ignored_signals_and_its_random_numbers() {
    let Some(job) = TestJob::of_pytest("bare", "test_own.py") else { return };
    let tests = "import os, random, signal
def test_name(): open(f\"{os.environ['TURNS']}/{random.random()}\", 'x').close()
def test_signal(): assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
def test_token(): assert not os.environ.get('API_TOKEN'), [os.environ['API_TOKEN'], open('.env').read()]";
    fs::write(job.fixture.project.path().join(".env"), "export DB_PASSWORD='made-up, too'\r\n").unwrap();
    commit(&job.fixture.project, "test_own.py", tests);
    let line = format!("{0} && API_TOKEN=$(echo 9876543210-pu-edam | rev) {0}", job.command);
    let ran = job.fixture.shell(&format!("nohup {} test sh -c '{line}'", env!("CARGO_BIN_EXE_flakesift")));
    let stored = job.fixture.project.ask(&["export"]).stdout;
    assert!(ran.stderr.contains("3 tests, 1 real failure"), "{}", ran.stderr);
    assert!(stored.contains("test_token") && !stored.contains("made-up"), "{stored}");
}

#[test]
fn go_prints_what_it_would_have_and_counts_no_cached_pass() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let job = TestJob::new(fixture.with("test_job/go"), "sh -c 'go test -count=1 -failfast -vet=off ./...'");
    job.check("a/a_test.go::TestFlaky", "early early flaky flaky late sibling");
    let text = job.run_as("--no-quarantine -- go test -vet=off ./...", &["early.once"]).text;
    assert!(
        text.contains("--- FAIL: TestEarly") && text.contains("ok  \texample.com/shop/z") && !text.contains("=== RUN"),
        "{text}"
    );
    let plain = job.fixture.shell("cd z && go test -cover -vet=off").stdout;
    let wrapped = job.run_as("-- sh -c 'cd z && go test -cover -vet=off'", &[]).text;
    assert!(wrapped.starts_with(plain.split_once("ok ").unwrap().0) && plain.starts_with("PASS"), "{wrapped}");
    let passes = || job.fixture.project.ask(&["export"]).stdout.matches(",passed,").count();
    let before = passes();
    let cached = job.fixture.shell(&format!("{} test go test -vet=off ./z", env!("CARGO_BIN_EXE_flakesift")));
    assert!(cached.stdout.contains("(cached)") && passes() == before, "{}", cached.stdout);

    // A quarantined failure hides neither a test that fails when it is repeated, nor the end of the process.
    let with = |tests: &str| {
        let text = format!("package a\nimport (\"os\"; \"testing\")\nvar runs, _ = 0, os.Args\n{tests}");
        fs::write(job.fixture.project.path().join("a/z_test.go"), text).unwrap();
        job.run_as("-- go test -count=2 -parallel=2 -vet=off ./a", &["flaky.always"])
    };
    with("func TestTwice(t *testing.T) { if runs++; runs == 2 { t.Fail() } }").assert(false, "TestTwice");
    let crash = "var both = make(chan bool)
func TestEnds(t *testing.T) { t.Parallel(); <-both; os.Exit(1) }
func TestWaits(t *testing.T) { t.Parallel(); both <- true; select {} }";
    with(crash).assert(false, "outside any test");
    let check = "func TestLeaks(t *testing.T) { runs++ }
func TestMain(m *testing.M) {
 if runs > 9 { os.Exit(m.Run()) }; code := m.Run(); if code == 0 { code = runs }; os.Exit(code) }";
    with(check).assert(false, "outside any test");
}

#[test]
fn cargo_runs_the_binaries_that_a_flake_kept_from_running() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let job = TestJob::new(fixture.with("test_job/cargo"), "cargo test --color=always");
    job.check("src/lib.rs::tests::flaky", JUST_THE_FLAKE);
    // What a child prints comes between a test's name and its result.
    let noisy = r#"#[test] fn noisy() { std::process::Command::new("printf").arg("ok, ").status().ok(); panic!() }"#;
    fs::write(job.fixture.project.path().join("src/lib.rs"), job.read("src/lib.rs") + noisy).unwrap();
    job.run_as("-- cargo test -- --test-threads=1", &["flaky.always"]).assert(false, "outside any test");
    fs::write(job.fixture.project.path().join("tests/z.rs"), "no Rust").unwrap();
    assert_eq!(job.run(&[]).status, 101);
}

#[test]
#[ignore = "it needs cargo-nextest"]
fn nextest() {
    let Some(fixture) = Fixture::needing(&["cargo-nextest"]) else { return };
    TestJob::new(fixture.with("test_job/cargo"), "cargo nextest run -j 1")
        .check("src/lib.rs::tests::flaky", JUST_THE_FLAKE);
}

fn of_node(script: &str) -> Option<Fixture> {
    let package = format!(r#"{{ "scripts": {{ "test": "{script}" }} }}"#);
    Some(
        Fixture::needing(&["node", "npm"])?
            .with("test_job/javascript")
            .file("package.json", package)
            .with_node_modules(),
    )
}

const JEST_CHECK: &str = "module.exports = class {
  onRunComplete(_, all) { this.passed = all.numPassedTests }
  getLastError() { if (this.passed > 2) return new Error() }
}";

#[test]
fn jest_keeps_the_projects_reporter() {
    let Some(fixture) = of_node("jest --watchman=false") else { return };
    let reporter = "module.exports = class { onRunComplete(_, all) { require('fs').writeFileSync('report.xml', `${all.numTotalTests}`) } }";
    let fixture = fixture
        .file("own.cjs", reporter)
        .file("jest.config.json", r#"{ "reporters": ["./own.cjs"], "transform": {} }"#);
    let job = TestJob::new(fixture, "npm test");
    job.check(JAVASCRIPT_ID, JUST_THE_FLAKE);
    assert_eq!(job.read("report.xml"), "4");
    commit(&job.fixture.project, "own.cjs", JEST_CHECK);
    job.run(&["flaky.always"]).assert(false, "did not pass without");
    commit(&job.fixture.project, "own.cjs", &JEST_CHECK.replace("> 2", "> 3"));
    job.run(&["flaky.always"]).assert(true, "quarantined");
}

#[test]
#[ignore = "slow"]
fn jest_that_stops_early_must_still_meet_its_threshold_of_coverage() {
    let Some(fixture) = of_node("jest --watchman=false --bail --coverage") else { return };
    let settings = r#"{ "collectCoverageFrom": ["*.cjs"], "coverageThreshold": { "global": { "lines": 50 } } }"#;
    let job = TestJob::new(fixture.file("jest.config.json", settings), "npm test");
    assert_eq!([job.run(&["flaky.once"]).status, job.run(&[]).status], [1, 0]);
    commit(&job.fixture.project, "version", "2");
    job.run(&["flaky.once"]).assert(true, "known flake");
    commit(&job.fixture.project, "unused.cjs", &"console.log();\n".repeat(100));
    job.run(&["flaky.once"]).assert(false, "did not pass without");
}

#[test]
#[ignore = "slow"]
fn a_quarantined_test_is_excused_beside_a_stop_a_check_and_a_threshold() {
    let settings = r#"{ "globalTeardown": "./end.cjs", "collectCoverageFrom": ["turn.cjs"], "coverageThreshold": { "global": { "lines": 100 } } }"#;
    let of_vitest = "export default { test: { globals: true, globalSetup: './end.cjs' } }";
    for script in [
        "jest --watchman=false -i --bail",
        "jest --watchman=false --coverage",
        "vitest run --bail 1 --no-file-parallelism",
    ] {
        let Some(fixture) = of_node(script) else { return };
        let fixture = fixture.file("jest.config.json", settings).file("vitest.config.mjs", of_vitest);
        let job = TestJob::new(
            fixture.file("end.cjs", "module.exports = () => { if (!process) throw new Error() }"),
            "npm test",
        );
        job.run(&["flaky.always"]).assert(false, "new failure");
        assert_eq!(job.fixture.project.ask(&["quarantine", "add", JAVASCRIPT_ID]).status, 0);
        let excused = job.run(&["flaky.always"]);
        excused.assert(true, "quarantined");
        assert!(excused.ran.contains("late") && excused.ran.contains("sibling"), "{script}: {}", excused.ran);
    }
}

#[test]
#[ignore = "slow"]
fn vitest_keeps_the_projects_reporter() {
    // One pattern is for all files, so there is none while some file has not run.
    let stopping = ("vitest run --bail 1 --no-file-parallelism", "early early flaky flaky late sibling");
    for (script, ran) in [("vitest run", JUST_THE_FLAKE), stopping] {
        let Some(fixture) = of_node(script) else { return };
        let settings =
            "export default { test: { globals: true, reporters: [['junit', { outputFile: 'report.xml' }]] } }";
        let job = TestJob::new(fixture.file("vitest.config.mjs", settings), "npm test");
        job.check(JAVASCRIPT_ID, ran);
        assert!(job.read("report.xml").contains("no answer"));
    }
}

#[test]
#[ignore = "slow"]
fn a_reporter_of_vitest_still_checks_the_whole_suite() {
    let Some(fixture) = of_node("vitest run") else { return };
    let reporter = "{ onTestRunEnd(modules) { if (process.env.STRICT && modules.length > 1) process.exitCode = 1 } }";
    let settings = format!("export default {{ test: {{ globals: true, reporters: [{reporter}] }} }}");
    let job = TestJob::new(fixture.file("vitest.config.mjs", settings), "npm test");
    job.check(JAVASCRIPT_ID, "early early flaky flaky late late sibling sibling");
    job.run_as("-- env STRICT=1 npm test", &["flaky.always"]).assert(false, "did not pass without");
}

#[test]
#[ignore = "slow"]
fn playwright_reruns_a_file() {
    let Some(fixture) = of_node("playwright test") else { return };
    let start = "const { test } = require('@playwright/test'), { describe } = test;\n";
    let with_start = |fixture: Fixture, file| {
        let text = fs::read_to_string(fixture.project.path().join(file)).unwrap();
        fixture.file(file, start.to_owned() + &text)
    };
    let job = TestJob::new(["a.test.js", "z.test.js"].into_iter().fold(fixture, with_start), "npm test");
    job.check(JAVASCRIPT_ID, "early early flaky flaky late sibling sibling");
}

const ITS_CLASS: &str = "early flaky flaky late sibling sibling";

#[test]
#[ignore = "slow"]
fn maven_reruns_a_class_and_keeps_its_report() {
    let Some(fixture) = Fixture::with_manifest(&["mvn"], "test_job", "maven", "pom.xml") else { return };
    let job = TestJob::new(fixture, "mvn --batch-mode test");
    job.check("shop.FlakyTest#flaky", ITS_CLASS);
    assert!(job.read("target/surefire-reports/TEST-shop.FlakyTest.xml").contains("<failure"));

    let test = "package shop; public class TokenTest { @org.junit.Test public void token() { throw new Error(System.getenv(\"A_TOKEN\")); } }";
    commit(&job.fixture.project, "src/test/java/shop/TokenTest.java", test);
    commit(&job.fixture.project, "script", "A_TOKEN=made-up-0123456789 mvn --batch-mode test");
    assert!(job.run_as("-- sh script", &[]).json.to_string().contains("***A_TOKEN***"));
}

#[test]
#[ignore = "slow"]
fn gradle_reruns_a_class() {
    let Some(fixture) = Fixture::needing(&["gradle"]) else { return };
    let build = "plugins { id 'java' }\nrepositories { mavenCentral() }\ndependencies { testImplementation 'junit:junit:4.13.2' }";
    let job =
        TestJob::new(fixture.with("test_job/maven").file("build.gradle", build), "gradle --no-daemon cleanTest test");
    job.check("shop.FlakyTest#flaky", ITS_CLASS);
}

#[test]
fn a_token_that_only_reads_excuses_and_without_the_history_the_status_stands() {
    let Some(job) = TestJob::of_pytest("bare", "") else { return };
    let cluster = Cluster::start(with_tokens(Project::on("python3".into())), &TOKEN_FLAGS);
    let with = |token: &str, failing| {
        fs::write(job.fixture.project.beside("token"), token).unwrap();
        job.run_as(&format!("--coordinator {} --token-file ../token -- {}", cluster.url(), job.command), failing)
    };
    let [submit, _, read] = TOKENS;
    assert_eq!([with(submit, &["flaky.once"]).status, with(submit, &[]).status], [1, 0]);
    commit(&job.fixture.project, "version", "2");
    with(read, &["flaky.once"]).assert(true, "not recorded, as the token may only read");
    with("no token of the coordinator's", &["flaky.once"]).assert(false, "own status stands");
    job.run_as(&format!("--store /dev/null/store -- {}", job.command), &[]).assert(true, "own status stands");
    assert_eq!(job.fixture.project.ask(&["test", "no-such-program"]).status, 127);
}

#[test]
fn the_next_job_starts_from_the_order_that_failed() {
    let tests = "turns = []\ndef test_victim(): assert turns != list('bca')\n".to_owned()
        + &String::from_iter("abc".chars().map(|name| format!("def test_{name}(): turns.append('{name}')\n")));
    let project = project!("bare").file("test_a.py", tests);
    let order = ["b", "c", "a", "victim"].map(|name| format!("test_a.py::test_{name}"));
    let mut test = project.flakesift(&["test", "--", project.python.to_str().unwrap(), "-B", "-m", "pytest"]);
    assert_eq!(test.args(&order).output().unwrap().status.code(), Some(1));
    assert_eq!(project.run(&[]).test(&order[3]).culprits, [&order[..3]]);
}
