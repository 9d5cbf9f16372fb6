//! Notes on the lines of tests, as GitHub's workflow commands or as GitLab's report of code quality.

use flakesift_core::report::{Report, TestReport};
use serde_json::json;

use super::findings;
use crate::{
    finding::meaning,
    text::{of_failure, plain, shortened},
};

/// GitHub shows 50 for a job, and the first are those that count.
pub const MOST: usize = 50;
const LONGEST_MESSAGE: usize = 2000;

pub struct Annotation {
    pub id: String,
    pub label: String,
    pub message: String,
    /// It makes the command fail.
    pub counts: bool,
    /// Its file from the top of the repository, and its line. The caller fills it in.
    pub place: Option<(String, usize)>,
}

fn of_finding(test: &TestReport) -> Annotation {
    let rows =
        test.blame().into_iter().chain(test.reasons()).map(|(label, lines)| format!("{label}: {}", lines.join("; ")));
    let reproduce = test.reproduce.as_ref().map(|own| format!("reproduce: {}", own.command));
    let lines = [meaning(test).to_string()]
        .into_iter()
        .chain(rows)
        .chain(reproduce)
        .chain(test.first_failure().map(of_failure));
    let (message, counts) = (Vec::from_iter(lines).join("\n"), test.excuse.is_none() && !test.is_only_provoked());
    Annotation { id: test.id.clone(), label: test.label().into(), message, counts, place: None }
}

pub fn of_report(report: &Report) -> Vec<Annotation> {
    findings(report).into_iter().take(MOST).map(of_finding).collect()
}

impl Annotation {
    fn title(&self) -> String {
        plain(&format!("{}: {}", self.label, self.id))
    }

    fn text(&self) -> String {
        plain(&shortened(&self.message, LONGEST_MESSAGE))
    }
}

/// Escaped so that users' text cannot end the command or start another.
pub fn for_github(annotations: &[Annotation]) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let command = |own: &Annotation| {
        let place = own.place.as_ref().map(|(file, line)| format!("file={},line={line},", property(file)));
        let (level, place) = (if own.counts { "error" } else { "warning" }, place.unwrap_or_default());
        format!("::{level} {place}title={}::{}\n", property(&own.title()), data(&own.text()))
    };
    annotations.iter().map(command).collect()
}

/// GitLab takes none without a file.
pub fn for_gitlab(annotations: &[Annotation]) -> String {
    let entry = |own: &Annotation| {
        let (path, line) = own.place.as_ref()?;
        Some(json!({
            "check_name": "flakesift",
            "description": format!("{}\n{}", own.title(), own.text()),
            "fingerprint": own.title(),
            "severity": if own.counts { "major" } else { "minor" },
            "location": { "path": path, "lines": { "begin": line } },
        }))
    };
    format!("{:#}\n", serde_json::Value::from_iter(annotations.iter().filter_map(entry)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_message_cannot_start_another_command() {
        let (id, message, place) = ("a::b[1,2]".into(), "50%\n::stop-commands::x".into(), Some(("a,b.py".into(), 3)));
        let expected = "::error file=a%2Cb.py,line=3,title=NOD%3A a%3A%3Ab[1%2C2]::50%25%0A::stop-commands::x\n";
        assert_eq!(for_github(&[Annotation { id, label: "NOD".into(), message, counts: true, place }]), expected);
    }
}
