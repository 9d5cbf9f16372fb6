//! Any framework, through the user's own commands.
//!
//! A driver runs those commands, and turns their reports or exit statuses into events.

mod report;

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use flakesift_core::suite::{Abilities, Hosting, Reordering};
use flakesift_proto::v1::Execution;
use flakesift_reports::Case;
use serde::{Deserialize, Serialize};

use self::report::{Report, ending, one_line};
use crate::{
    conditions::{ASCII, ConditionSupport},
    driver::{
        self, Assignment, DriverFiles, Ended, Framework, Listener, Lister, NativeRun, OwnCommand, Profile, Relay,
    },
    event::{Ending, Reported},
    exit::Exit,
    runner::Runner,
    runners::{
        BuildContext, Indicator, RunnerKind,
        naming::{Naming, Skip, file_of, is_in_changed_file},
        shell_line,
    },
    tail::few_last_lines,
};

pub const KIND: RunnerKind = RunnerKind {
    name: "command",
    recognises,
    open,
    drive: Some(driver::drive::<Commands>),
    drive_natively: driver::drive_natively::<Commands>,
    naming: NAMING,
};

/// The command is the user's own, so it gets the ids as they are.
const NAMING: Naming = Naming {
    is_changed: |id, changes| is_in_changed_file(id, changes) || !changes.project.join(file_of(id)).is_file(),
    own_id: |_, id| Some(id.to_owned()),
    skip: |_, ids| Skip::by(ids.iter().copied()),
    also_skips: |_, _| false,
};

const COMMAND: &str = "The test command";
const ONLY_MODULE: &str = ".";
/// The id of a command that gives no report.
const WHOLE_SUITE: &str = "(whole suite)";
/// A whole suite runs once to be listed, and nothing is known of it yet.
const LONGEST_SUITE_SECONDS: u64 = 6 * 3600;
/// Pairs of tests that are tried for a report, as some may crash.
const TRIED_PAIRS: usize = 3;

fn recognises(_: &Path, execution: &Execution) -> Option<Indicator> {
    ["test-command", "list-command"]
        .iter()
        .any(|name| execution.runner_options.contains_key(*name))
        .then_some(Indicator::RequestedTest)
}

fn open(context: &BuildContext) -> Result<Box<dyn Runner>> {
    let Execution { runner_options, runner_args, .. } = context.execution;
    let given = |name| runner_options.get(name).filter(|command: &&String| !command.trim().is_empty()).cloned();
    let words = shell_line(runner_args)?;
    let test = [given("test-command").unwrap_or_default(), words].join(" ").trim().to_owned();
    ensure!(!test.is_empty(), "there is no command to run the tests. Give --test-command, or the command after `--`");
    driver::runner(Commands { test, list: given("list-command") })
}

#[derive(Serialize, Deserialize)]
struct Commands {
    test: String,
    /// Without it, the test command runs the whole suite.
    list: Option<String>,
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

/// The ways that a report may spell a listed id.
fn spellings(case: &Case) -> [String; 4] {
    let Case { class, name, .. } = case;
    [case.dotted_name(), format!("{class}::{name}"), format!("{class} {name}"), name.clone()].map(|id| one_line(&id))
}

/// The ids of a whole suite's report. A name that comes again gets a number.
fn numbered(cases: &[Case]) -> Vec<String> {
    let (mut taken, mut last_copies) = (HashSet::new(), HashMap::<String, usize>::new());
    let id = |case: &Case| {
        let name = one_line(&case.dotted_name());
        let copy = last_copies.entry(name.clone()).or_default();
        loop {
            *copy += 1;
            let id = if *copy == 1 { name.clone() } else { format!("{name} #{copy}") };
            if taken.insert(id.clone()) {
                break id;
            }
        }
    };
    cases.iter().map(id).collect()
}

impl Commands {
    fn execute(&self, tests: &[&str], driver_files: &DriverFiles) -> Result<Report> {
        let mut command = shell(&self.test);
        match self.list {
            Some(_) => command.env("FLAKESIFT_TESTS", driver_files.file("tests", tests.iter().copied())?),
            None => command.env_remove("FLAKESIFT_TESTS"),
        };
        Report::of(command, driver_files)
    }

    /// Gives the seconds that a run of the command took.
    fn list_by_command(&self, list: &str, driver_files: &DriverFiles, lister: &mut Lister) -> Result<f64> {
        let path = driver_files.path("listed")?;
        let status = shell(list).stdin(Stdio::null()).stdout(std::fs::File::create(&path)?).status()?;
        ensure!(status.success(), "the --list-command failed, with {status}");
        let text = report::read_names(&path).context("cannot read what the --list-command printed")?;
        let ids: Vec<&str> = text.lines().map(str::trim).filter(|id| !id.is_empty()).collect();
        for id in &ids {
            lister.test(id.split_once("::").map_or(ONLY_MODULE, |(module, _)| module), (*id).to_owned());
        }

        let mut problem = None;
        for pair in ids.chunks(2).take(TRIED_PAIRS) {
            let (asked, began) = (pair.iter().rev().copied().collect::<Vec<_>>(), Instant::now());
            lister.loading(0);
            let report = self.execute(&asked, driver_files)?;
            if report.problem.is_some() {
                problem = report.problem;
                continue;
            }
            let place = |case| spellings(case).iter().find_map(|id| asked.iter().position(|asked| asked == id));
            let places = report.cases.iter().map(place).collect::<Option<Vec<_>>>().filter(|places| !places.is_empty());
            let names: Vec<String> = report.cases.iter().take(5).map(Case::dotted_name).collect();
            let places = places.with_context(|| {
                format!(
                    "the --test-command was asked for {asked:?}, and reported {names:?}. It must run only the tests in \
                     $FLAKESIFT_TESTS, and name them as the --list-command does"
                )
            })?;
            if !places.is_sorted() {
                lister.note(
                    "The --test-command did not keep the order that it was given, so OD tests can be missed.".into(),
                );
            }
            return Ok(began.elapsed().as_secs_f64());
        }
        match problem {
            Some(problem) => bail!(
                "the --test-command gave no whole report: {problem}. It must print TAP with a plan, or write that or JUnit \
                 XML to $FLAKESIFT_REPORT"
            ),
            None => Ok(0.0),
        }
    }

    fn list_by_running(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<f64> {
        lister.loading(LONGEST_SUITE_SECONDS);
        let began = Instant::now();
        let report = self.execute(&[], driver_files)?;
        // The shell's statuses for a program that it cannot find or start.
        ensure!(
            !matches!(report.ended.exit, Exit::Code(126 | 127)),
            "the --test-command could not be started. Check its spelling, and PATH"
        );
        if let Some(problem) = &report.problem {
            lister.test(ONLY_MODULE, WHOLE_SUITE.into());
            lister.note(format!(
                "The command is judged as one test, by its exit status, because it gave no whole report: {problem}. To \
                 judge each of its tests, have it print TAP, or write JUnit XML to $FLAKESIFT_REPORT."
            ));
        } else {
            numbered(&report.cases).into_iter().for_each(|id| lister.test(ONLY_MODULE, id));
            if !report.outside_tests.is_empty() {
                lister.uncollected("a part of the suite", report.outside_tests.join("\n"));
            }
        }
        Ok(began.elapsed().as_secs_f64())
    }

    /// Each test that ran, once, with its position in the order that was asked for, if it has one.
    fn placed<'a>(&self, positions: HashMap<&str, usize>, cases: &'a [Case]) -> Vec<(Option<usize>, &'a Case)> {
        if self.list.is_none() {
            let known = |(id, case): (String, _)| Some((Some(*positions.get(&*id)?), case));
            return numbered(cases).into_iter().zip(cases).filter_map(known).collect();
        }
        let (mut placed, mut first_seen) = (Vec::<(_, &Case)>::new(), HashMap::new());
        for case in cases {
            let position = spellings(case).iter().find_map(|id| positions.get(&**id).copied());
            let at = *first_seen.entry(position).or_insert(placed.len());
            // A name comes again for a retry, or for an error in its teardown.
            match placed.get_mut(at) {
                None => placed.push((position, case)),
                Some((_, known)) if case.outcome.is_failure() && !known.outcome.is_failure() => *known = case,
                Some(_) => {}
            }
        }
        placed
    }

    fn run_as_one_test(&self, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        relay.start(0);
        let ended = self.execute(&[], driver_files)?.ended;
        match ended.exit {
            Exit::Code(_) => relay.end(by_exit_status(&ended)),
            Exit::Signal(_) | Exit::Failed(_) => relay.died(ended),
        }
        Ok(())
    }

    /// The command as it would be typed, with the variable that it needs.
    fn typed(&self) -> String {
        let needs_report = self.test.contains("FLAKESIFT_REPORT");
        [if needs_report { "export FLAKESIFT_REPORT=$(mktemp -d)/report.xml; " } else { "" }, &self.test].concat()
    }
}

fn by_exit_status(ended: &Ended) -> Ending {
    let status = if let Exit::Code(code) = ended.exit { format!("status {code}") } else { ended.exit.to_string() };
    match ended.succeeded() {
        true => Reported::Passed.into(),
        false => Ending::new(Reported::Failed, "Exit", format!("{status}\n{}", few_last_lines(&ended.output))),
    }
}

impl OwnCommand for Commands {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let ids: Vec<&str> = run.tests.iter().map(String::as_str).collect();
        listener.command(self.typed());
        let report = match run.chosen() {
            Some(command) => Report::of(command, driver_files)?,
            None => self.execute(&ids, driver_files)?,
        };
        if self.list.is_none() && ids == [WHOLE_SUITE] {
            listener.outcome(WHOLE_SUITE, by_exit_status(&report.ended));
            return Ok(report.ended);
        }
        for (position, case) in self.placed(ids.iter().copied().zip(0..).collect(), &report.cases) {
            let Some(position) = position else { continue };
            listener.outcome(ids[position], ending(case));
            if case.passed_on_retry {
                listener.outcome(ids[position], Reported::Passed.into());
            }
        }
        if !report.outside_tests.is_empty() {
            listener.shared_failure(COMMAND, report.outside_tests.join("\n"));
        }
        Ok(report.ended)
    }
}

impl Framework for Commands {
    fn profile(&self) -> Profile {
        let has_orders = self.list.is_some();
        let reordering = if has_orders { Reordering::Free } else { Reordering::Fixed };
        Profile {
            runner: KIND.name,
            description: format!("`{}`", one_line(&self.test)),
            abilities: Abilities {
                reordering,
                hosting: Hosting::InTurn,
                replay_only: has_orders,
                ..Abilities::default()
            },
            condition_support: ConditionSupport { own: &[ASCII], ..ConditionSupport::default() },
            reports_late: has_orders,
            ..Profile::default()
        }
    }

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()> {
        let seconds = match &self.list {
            Some(list) => self.list_by_command(list, driver_files, lister)?,
            None => self.list_by_running(driver_files, lister)?,
        };
        lister.hints(((seconds * 3.0) as u64).to_string());
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let ids: Vec<&str> = assignment.tests().iter().map(|test| test.id).collect();
        if assignment.is_plain {
            relay.command(self.typed());
        }
        if self.list.is_none() && ids == [WHOLE_SUITE] {
            return self.run_as_one_test(driver_files, relay);
        }
        relay.loading(assignment.hints.parse().unwrap_or(0));
        let report = self.execute(&ids, driver_files)?;
        let positions = assignment.tests().iter().map(|test| (test.id, test.position)).collect();
        for (position, case) in self.placed(positions, &report.cases) {
            match position {
                Some(position) => {
                    relay.start(position);
                    relay.end(ending(case));
                }
                None => relay.stray(),
            }
        }
        if !report.outside_tests.is_empty() {
            relay.shared_failure(COMMAND, report.outside_tests.join("\n"));
        }
        match (report.problem, &self.list) {
            (None, _) if report.ended.succeeded() || report.cases.iter().any(|case| case.outcome.is_failure()) => {}
            (None, _) => relay.shared_failure(COMMAND, report.ended.explanation()),
            (Some(_), Some(_)) => relay.died(report.ended),
            // Nothing can tell which test was running, and the others cannot be run without it.
            (Some(problem), None) => {
                relay.shared_failure(COMMAND, format!("{problem}: {}", report.ended.explanation()))
            }
        }
        Ok(())
    }

    fn last_words(output: &str) -> String {
        few_last_lines(output)
    }
}
