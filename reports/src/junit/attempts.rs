//! Gathers a report's cases into tests, and tells a retry from another test of the same name.

use foldhash::{HashMap, HashMapExt};

use super::{
    Attempt, KEPT_BYTES, Report, Test,
    document::{Case, Document, Suite},
    kinds::Producer,
    shortened,
};
use crate::Outcome;

const MOST_PROBLEMS: usize = 100;
const MOST_PROBLEM_LINES: usize = 5;

/// Leaves only the cases that are tests.
pub(super) fn take_problems(Document { suites, cases, suite_failures, .. }: &mut Document) -> Vec<String> {
    let mut problems: Vec<String> = suite_failures.iter().map(|(name, failure)| problem(name, failure)).collect();
    cases.retain(|case| {
        let (suite, id) = (&suites[case.suite], || case.id(&suites[case.suite]));
        problems.extend(case.lacks_its_program().then(|| format!("{} could not be run: {}", id(), case.label)));
        let is_test = case.is_test(suite);
        problems
            .extend(case.attempts.last().filter(|_| !is_test && case.has_failed()).map(|last| problem(&id(), last)));
        problems.truncate(MOST_PROBLEMS);
        is_test
    });
    problems
}

pub(super) fn gather(mut document: Document) -> Report {
    let problems = take_problems(&mut document);
    let Document { suites, mut cases, unix_millis, digest, .. } = document;
    let ids: Vec<String> = cases.iter().map(|case| shortened(case.id(&suites[case.suite]))).collect();
    let mut repeated = repeated_names(&ids, &mut cases, &suites);

    let (hosts, host_of) = hosts(&suites);
    let (mut tests, mut of_go) = (Vec::with_capacity(cases.len()), Vec::new());
    let mut add = |id, cases: &mut [Case]| {
        of_go.extend((suites[cases[0].suite].producer == Producer::Go).then(|| (tests.len(), cases[0].name.len())));
        let mut attempts = Vec::with_capacity(cases.len());
        for Case { suite, attempts: outcomes, .. } in &mut *cases {
            attempts.extend(outcomes.drain(..).map(|outcome| Attempt { outcome, host: host_of[*suite] }));
        }
        let (file, traces) = (std::mem::take(&mut cases[0].file), std::mem::take(&mut cases[0].traces));
        tests.push(Test { id, file, part_of: None, attempts, traces });
    };
    for (at, (id, case)) in ids.into_iter().zip(cases).enumerate() {
        if case.attempts.is_empty() {
            repeated.remove(&at).into_iter().flatten().for_each(|(id, mut cases)| add(id, &mut cases));
        } else {
            add(id, &mut [case]);
        }
    }
    join_subtests(&mut tests, &of_go);
    Report { tests, problems, hosts, unix_millis, digest, is_heard: false }
}

/// Takes the cases whose id is not unique, and leaves empty ones. Gives their tests, by the position of the id's first.
fn repeated_names(ids: &[String], cases: &mut [Case], suites: &[Suite]) -> HashMap<usize, Vec<(String, Vec<Case>)>> {
    let (mut firsts, mut namesakes) = (HashMap::with_capacity(ids.len()), HashMap::new());
    for (at, id) in ids.iter().enumerate() {
        let first = *firsts.entry(&**id).or_insert(at);
        if first != at {
            let [first_case, case] = [first, at].map(|at| std::mem::take(&mut cases[at]));
            namesakes.entry(first).or_insert_with(|| vec![first_case]).push(case);
        }
    }
    let tests = |(first, cases): (usize, Vec<Case>)| {
        let numbered = (2..).map(|copy| format!("{} #{copy}", ids[first])).filter(|id| !firsts.contains_key(&**id));
        (first, [ids[first].clone()].into_iter().chain(numbered).zip(tests_among(cases, suites)).collect())
    };
    namesakes.into_iter().map(tests).collect()
}

fn problem(subject: &str, failure: &Outcome) -> String {
    let Outcome::Failed { error_type, message } = failure else { return subject.to_owned() };
    let lines = message.lines().filter(|line| !line.trim().is_empty()).take(MOST_PROBLEM_LINES);
    let parts =
        [format!("{subject} failed outside any test"), error_type.clone(), lines.collect::<Vec<_>>().join("\n")];
    shortened(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
}

/// The distinct ones, and the position of each suite's.
fn hosts(suites: &[Suite]) -> (Vec<String>, Vec<usize>) {
    let (mut hosts, mut positions) = (Vec::new(), HashMap::new());
    let position = |host| {
        *positions.entry(host).or_insert_with(|| {
            hosts.push(str::to_owned(host));
            hosts.len() - 1
        })
    };
    let host_of = suites.iter().map(Suite::machine).map(position).collect();
    (hosts, host_of)
}

/// Cases of one name, as the tests that they are attempts of.
fn tests_among(cases: Vec<Case>, suites: &[Suite]) -> Vec<Vec<Case>> {
    let (first, suite) = (&cases[0], &suites[cases[0].suite]);
    if first.method().is_some() {
        return vec![vec![as_one_test(cases)]];
    }
    let is_one_place = cases.iter().all(|case| (&case.file, case.line) == (&first.file, first.line));
    let is_one_suite = cases.iter().all(|case| suites[case.suite].own_name() == suite.own_name());
    // Nothing retries a test that has passed.
    let is_retried = cases[..cases.len() - 1].iter().all(Case::has_failed);
    let is_suite_repeated = is_one_suite
        && cases
            .chunk_by(|a, b| a.suite == b.suite)
            .all(|in_suite| in_suite[..in_suite.len() - 1].iter().all(Case::has_failed));
    match suite.producer {
        Producer::Pytest => vec![of_pytest(cases, suites)],
        Producer::Go | Producer::Nextest => vec![cases],
        Producer::TestNg => of_testng(cases),
        producer if producer.has_namesakes() || first.lacks_own_name() || !is_one_place => apart(cases),
        _ if is_suite_repeated || (is_retried && is_one_suite) => vec![cases],
        // TestNG names itself only in a failure, or in a comment.
        _ if cases.iter().any(is_skipped) && !cases.iter().all(is_skipped) => of_testng(cases),
        _ => apart(cases),
    }
}

fn is_skipped(case: &Case) -> bool {
    case.attempts == [Outcome::Skipped]
}

fn apart(cases: Vec<Case>) -> Vec<Vec<Case>> {
    cases.into_iter().map(|case| vec![case]).collect()
}

/// A parameterised test, which fails in an attempt if any invocation does.
fn as_one_test(mut invocations: Vec<Case>) -> Case {
    let attempt = |number: usize| {
        let outcomes = invocations.iter().filter_map(|case| case.attempts.get(number).or(case.attempts.last()));
        let worst = outcomes.min_by_key(|outcome| (!outcome.is_failure(), **outcome == Outcome::Skipped));
        worst.cloned().unwrap_or_default()
    };
    let attempts = (0..invocations.iter().map(|case| case.attempts.len()).max().unwrap_or(1)).map(attempt).collect();
    Case { attempts, ..invocations.swap_remove(0) }
}

/// An error in a teardown follows its test's failure as another case. pytest-rerunfailures leaves a bare case for each
/// attempt that failed, which the header does not count.
fn of_pytest(mut cases: Vec<Case>, suites: &[Suite]) -> Vec<Case> {
    cases.dedup_by(|later, earlier| {
        let is_teardown =
            matches!(&later.attempts[..], [Outcome::Failed { message, .. }] if message.starts_with("in teardown: "));
        is_teardown && earlier.has_failed() && earlier.suite == later.suite
    });
    for in_suite in cases.chunk_by_mut(|a, b| a.suite == b.suite) {
        let suite = &suites[in_suite[0].suite];
        let earlier = in_suite.iter_mut().rev().skip(1).filter(|case| case.attempts == [Outcome::Passed]);
        if suite.claimed.is_some_and(|claimed| claimed < suite.cases) {
            earlier.for_each(|case| case.attempts = vec![Outcome::unexplained_failure()]);
        }
    }
    cases
}

/// Each row of a data provider is a case, in no fixed order, so failures get the first numbers. An attempt that was
/// retried is reported as skipped.
fn of_testng(mut cases: Vec<Case>) -> Vec<Vec<Case>> {
    let skipped: Vec<Case> = cases.extract_if(.., |case| is_skipped(case)).collect();
    cases.sort_by_key(|case| !case.has_failed());
    let mut tests = apart(cases);
    match tests.first_mut() {
        Some(first) => drop(first.splice(..0, skipped)),
        None => tests.push(skipped),
    }
    tests
}

/// Go's reporters leave a test's failure empty when it is a subtest's. `of_go` has positions, and lengths of names.
fn join_subtests(tests: &mut [Test], of_go: &[(usize, usize)]) {
    let positions: HashMap<String, usize> = of_go.iter().map(|&(at, _)| (tests[at].id.clone(), at)).collect();
    for &(at, name_length) in of_go {
        let id = tests[at].id.clone();
        let name = id.get(id.len().saturating_sub(name_length)..).unwrap_or_default();
        let top = name.find('/').and_then(|slash| positions.get(&id[..id.len() - name.len() + slash]));
        let Some(Ok([top, part])) = top.map(|&top| tests.get_disjoint_mut([top, at])) else { continue };
        part.part_of = positions.get(&top.id).copied();
        let said = part.attempts.iter().filter_map(|attempt| match &attempt.outcome {
            Outcome::Failed { message, .. } if !message.is_empty() => Some(message),
            _ => None,
        });
        for (attempt, said) in top.attempts.iter_mut().filter(|attempt| attempt.outcome.is_failure()).zip(said) {
            if let Outcome::Failed { message, .. } = &mut attempt.outcome
                && message.len() < KEPT_BYTES
            {
                *message = format!("{message}\n{name}: {said}").trim_start().to_owned();
            }
        }
    }
}
