//! What a webhook gets: plain JSON, or a message in Slack's form.

use flakesift_core::report::{SCHEMA, clean, owned_by};
use flakesift_proto::v1;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

const LONGEST_SPAN: usize = 300;
const NEXT_STEP: &str = "\nIn your own clone, `flakesift run --target TEST` shows the failure and its cause.";

#[derive(Serialize)]
struct Change<'a> {
    /// It is the same for every try, so that a receiver can tell a repeat.
    change_id: String,
    #[serde(flatten)]
    change: &'a v1::StandingChange,
}

pub struct Message<'a> {
    pub id: String,
    project: &'a str,
    changes: Vec<Change<'a>>,
}

fn id_of(parts: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(json!(parts).to_string())[..12])
}

/// Users' text as code, in which it can neither link nor mention anyone.
fn code(text: &str) -> String {
    let text = clean(&text[..text.floor_char_boundary(LONGEST_SPAN)]).replace('`', "'");
    format!("`{}`", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

fn slack_line(change: &v1::StandingChange) -> Option<String> {
    let (short, standing) = (change.clone().in_short()?, change.standing.as_ref()?);
    let owners = owned_by(&short.owners, &short.culprit_owners).map(|owners| format!(" Owners: {}", code(&owners)));
    let (label, id, owners) = (short.kind.label(), code(&short.id), owners.unwrap_or_default());
    Some(format!("• *{label}* {id}{owners}\n    {}", code(&standing.reason)))
}

impl<'a> Message<'a> {
    /// Each change comes with its number among those of its test.
    pub fn of(project: &'a str, changes: impl Iterator<Item = (&'a v1::StandingChange, u32)>) -> Self {
        let with_id = |(change, serial): (&'a v1::StandingChange, u32)| Change {
            change_id: id_of(&(project, &change.id, change.kind, serial)),
            change,
        };
        let changes = Vec::from_iter(changes.map(with_id));
        Self { id: id_of(&Vec::from_iter(changes.iter().map(|change| &change.change_id))), project, changes }
    }

    pub fn plain(&self) -> String {
        json!({ "schema": SCHEMA, "type": "standing.changed", "project": self.project, "tests": self.changes })
            .to_string()
    }

    pub fn for_slack(&self) -> String {
        let lines = self.changes.iter().filter_map(|own| slack_line(own.change));
        let text = Vec::from_iter([format!("Flaky tests in {}", code(self.project))].into_iter().chain(lines));
        let is_open = self.changes.iter().any(|own| own.change.standing.as_ref().is_some_and(|own| own.is_flaky()));
        json!({ "text": text.join("\n") + if is_open { NEXT_STEP } else { "" } }).to_string()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_mention_a_channel() {
        assert_eq!(super::code("a`<!channel>\n"), r"`a'&lt;!channel&gt;\n`");
    }
}
