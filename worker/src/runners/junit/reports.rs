//! Reads the XML reports that Maven and Gradle write anyway, and the times that our listeners add.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::Result;
use flakesift_reports::{Case, Outcome, junit, text::Text};
use walkdir::{DirEntry, WalkDir};

use super::{
    file_name,
    naming::{parts, split_module},
};
use crate::{
    driver::Listener,
    event::{Ending, Reported},
    files::Stamp,
};

/// The folders in which the two tools keep what they make.
const BUILD_FOLDERS: [&str; 2] = ["target", "build"];

/// When each test ran, and in which process, by `class#method`.
#[derive(Default)]
pub struct Times {
    known: HashMap<String, (Range<f64>, String)>,
    /// The build runs tests at once, and no listener has timed them.
    are_guessed: bool,
}

impl Times {
    /// A line has a test's first and last microsecond since 1970, its process and its name.
    pub fn read(file: &Path) -> Result<Self> {
        let mut known = HashMap::<String, (Range<f64>, String)>::new();
        for line in String::from_utf8_lossy(&fs::read(file)?).lines() {
            let [start, end, host, name] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { continue };
            let [Ok(start), Ok(end)] = [start, end].map(|micros| micros.parse::<f64>().map(|micros| micros / 1e6))
            else {
                continue;
            };
            // The invocations of a test count as one.
            let (span, _) = known.entry(bare(name).to_owned()).or_insert((start..end, host.to_owned()));
            *span = span.start.min(start)..span.end.max(end);
        }
        Ok(Self { are_guessed: known.is_empty(), known })
    }

    /// A report is written when its class ends, and does not say where in that time each test ran.
    fn guess(&mut self, file: &Path, cases: &[Case]) {
        let written = fs::metadata(file).ok().and_then(|found| found.modified().ok()?.duration_since(UNIX_EPOCH).ok());
        let Some(end) = written.map(|written| written.as_secs_f64()).filter(|_| self.are_guessed) else { return };
        let start = end - cases.iter().filter_map(|case| case.seconds).sum::<f64>();
        self.known.extend(cases.iter().map(|case| (name_of(case), (start..end, case.class.clone()))));
    }
}

fn name_of(case: &Case) -> String {
    format!("{}#{}", bare(&case.class), bare(&case.name))
}

/// Tells the listener of the reports that were written after `began`.
pub fn hear_reports(
    project: &Path,
    began: Option<&Stamp>,
    ids: &[String],
    mut times: Times,
    listener: &mut Listener,
) -> Result<()> {
    let listed = Listed::of(ids);
    for file in reports_in(project, began) {
        let inside = file.strip_prefix(project).unwrap_or(&file);
        let module: PathBuf =
            inside.iter().take_while(|part| BUILD_FOLDERS.iter().all(|folder| part != folder)).collect();
        let class = file_name(&file).trim_start_matches("TEST-").trim_end_matches(".xml");
        // A JVM that was killed leaves half a report, and the exit status tells of that.
        let Ok((cases, problems)) = junit::parse(Text::new(File::open(&file)?)) else { continue };
        times.guess(&file, &cases);
        listed.report(&module.to_string_lossy(), class, &cases, problems, &times, listener);
    }
    Ok(())
}

/// The reports that were written after `began`, or all, the oldest first. Those of our listener stand for Gradle's own.
pub fn reports_in(project: &Path, began: Option<&Stamp>) -> Vec<PathBuf> {
    let is_searched = |entry: &DirEntry| {
        let name = file_name(entry.path());
        entry.depth() == 0
            || !(name.starts_with('.') || ["classes", "node_modules", "src", "test-classes"].contains(&name))
    };
    let is_new = |file: &PathBuf| {
        let is_report = file_name(file).starts_with("TEST-") && file_name(file).ends_with(".xml");
        is_report && Stamp::at(file).is_some_and(|stamp| began.is_none_or(|began| stamp.is_after(began)))
    };
    let files = WalkDir::new(project).into_iter().filter_entry(is_searched).flatten().map(DirEntry::into_path);
    let mut files: Vec<_> = files.filter(is_new).collect();
    let is_ours = |file: &PathBuf| file.iter().any(|part| part == "flakesift-results");
    if files.iter().any(is_ours) {
        files.retain(is_ours);
    }
    files.sort_by_cached_key(|file| (fs::metadata(file).and_then(|found| found.modified()).ok(), file.clone()));
    files
}

/// The ids that were asked for, by module and class, and then by method.
struct Listed<'a>(HashMap<(&'a str, &'a str), HashMap<&'a str, Vec<&'a str>>>);

/// Without the parameters or the number of an invocation.
fn bare(name: &str) -> &str {
    name.split(['(', '[', '{']).next().unwrap_or(name).trim()
}

/// Without their packages, which a report leaves out.
fn parameter_types(method: &str) -> Vec<&str> {
    let types = method.split(['(', ')', '{', '}']).nth(1).unwrap_or_default().split(',');
    types.filter_map(|name| name.trim().rsplit(['.', '$']).next()).collect()
}

impl<'a> Listed<'a> {
    fn of(ids: &'a [String]) -> Self {
        let mut classes: HashMap<_, HashMap<_, Vec<_>>> = HashMap::new();
        for id in ids {
            let (module, (class, method)) = parts(id);
            classes.entry((module, class)).or_default().entry(method.trim()).or_default().push(&**id);
        }
        Self(classes)
    }

    fn in_class(&self, module: &'a str, class: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.get(&(module, class)).into_iter().flat_map(HashMap::values).flatten().copied()
    }

    /// `class` is that of the report, which may be a suite of other classes.
    fn find(&self, module: &'a str, class: &str, case: &'a Case) -> Option<&'a str> {
        let methods = self.0.get(&(module, bare(&case.class)))?;
        let mut namesakes = methods.get(bare(&case.name)).or(methods.get("*"))?.clone();
        let tells_apart: [&dyn Fn(&str) -> bool; 3] =
            [&|id| split_module(id).1.starts_with(class), &|id| id.ends_with(&format!("#{}", case.name)), &|id| {
                parameter_types(id.rsplit('#').next().unwrap_or(id)) == parameter_types(&case.name)
            }];
        for fits in tells_apart {
            if namesakes.iter().any(|id| fits(id)) {
                namesakes.retain(|id| fits(id));
            }
        }
        if let [only] = namesakes[..] { Some(only) } else { None }
    }

    /// Takes the report of one class. `problems` are its failures outside any test.
    fn report(
        &self,
        module: &'a str,
        class: &'a str,
        cases: &'a [Case],
        mut problems: Vec<String>,
        times: &Times,
        listener: &mut Listener,
    ) {
        let start = if module.is_empty() { String::new() } else { format!("{module}::") };
        let found: HashSet<&str> = cases.iter().filter_map(|case| self.find(module, class, case)).collect();
        let mut tests: BTreeMap<usize, (String, Vec<&Case>)> = BTreeMap::new();
        let mut places = HashMap::new();
        for case in cases {
            // A report may call a test by its display name, which then cannot be told from that of a further test.
            let may_be_listed = || {
                self.in_class(module, bare(&case.class))
                    .chain(self.in_class(module, class))
                    .any(|id| !found.contains(id))
            };
            let id = match (self.find(module, class, case), &case.outcome) {
                (Some(id), _) => id.to_owned(),
                (None, _) if !may_be_listed() && !bare(&case.name).is_empty() => {
                    // Each set of JUnit 4's parameters is a test, and all invocations of a method of Jupiter's are one.
                    let is_of_junit_4 =
                        case.name.strip_prefix(bare(&case.name)).is_some_and(|rest| rest.starts_with('['));
                    format!("{start}{}#{}", case.class, if is_of_junit_4 { &case.name } else { bare(&case.name) })
                }
                (None, Outcome::Failed { error_type, message }) => {
                    problems.push(format!("{} {error_type}: {message}", case.name).trim().to_owned());
                    continue;
                }
                (None, _) => continue,
            };
            let known = places.len();
            tests.entry(*places.entry(id.clone()).or_insert(known)).or_insert((id, Vec::new())).1.push(case);
        }
        for (id, invocations) in tests.values() {
            report_test(id, invocations, listener);
            if let Some((span, host)) = invocations.first().and_then(|case| times.known.get(&name_of(case))) {
                listener.ran(id, span.clone(), host);
            }
        }
        let Some(problem) = problems.into_iter().next() else { return };
        // The set-up of a class fails on behalf of its tests.
        let ran = cases.iter().filter(|case| case.outcome != Outcome::Skipped).count();
        let kept_from_running: Vec<_> = self.in_class(module, class).filter(|_| ran <= 1 && found.is_empty()).collect();
        kept_from_running
            .iter()
            .for_each(|id| listener.outcome(id, Ending::new(Reported::Failed, "", problem.clone())));
        if kept_from_running.is_empty() {
            listener.shared_failure(class, problem);
        }
    }
}

/// A test fails if any of its invocations does, and passes too if retries have saved them all.
fn report_test(id: &str, invocations: &[&Case], listener: &mut Listener) {
    let passed = invocations.iter().filter(|case| case.outcome == Outcome::Passed || case.passed_on_retry);
    let passed: HashSet<&str> = passed.map(|case| &*case.name).collect();
    let mut has_passed = !passed.is_empty();
    for case in invocations {
        if let Outcome::Failed { error_type, message } = &case.outcome {
            has_passed &= passed.contains(&*case.name);
            listener.outcome(id, Ending::new(Reported::Failed, error_type, message.clone()));
        }
    }
    listener.outcome(id, if has_passed { Reported::Passed } else { Reported::Skipped }.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overloads_and_the_members_of_a_suite_are_told_apart() {
        let ids = ["a.B#c()", "a.B#c(java.lang.String)", "a.B#d", "a.All/a.B#d", "a.B#e[one]", "a.B#e[two]"]
            .map(String::from);
        for (report, name, at) in
            [("a.B", "c", 0), ("a.B", "c(String)[2]", 1), ("a.B", "d", 2), ("a.All", "d", 3), ("a.B", "e[two]", 5)]
        {
            let case = Case { class: "a.B".into(), name: name.into(), ..Case::default() };
            assert_eq!(Listed::of(&ids).find("", report, &case), Some(&*ids[at]));
        }
    }
}
