//! `flakesift-quarantine.toml`. People review and edit it, so a change keeps their comments and their layout.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flakesift_core::{
    history::quarantine::{Entry, covering},
    report::Verdict,
};
use flakesift_proto::word;
use jiff::{Timestamp, civil::Date, tz::Offset};
use serde::Deserialize;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use crate::input;

pub const FILE_NAME: &str = "flakesift-quarantine.toml";
const FORMAT: i64 = 1;
const START: &str =
    "# flakesift still runs these tests, but their failures do not count until they expire.\nformat = 1\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    #[serde(rename = "format")]
    _format: Option<i64>,
    #[serde(default)]
    test: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    id: String,
    reason: String,
    added: Day,
    expires: Day,
    verdict: Option<Verdict>,
    min_rate: Option<f64>,
}

/// With quotes or without.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
struct Day(Date);

impl TryFrom<toml::Value> for Day {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map(str::to_owned).or(value.as_datetime().map(ToString::to_string));
        text.and_then(|text| text.trim().parse().ok()).map(Self).ok_or("give a date, such as 2030-01-31")
    }
}

/// The file's entries, with the document that they were read from. A change is made to both.
pub struct QuarantineFile {
    pub path: PathBuf,
    pub entries: Vec<Entry>,
    document: DocumentMut,
}

impl QuarantineFile {
    /// Empty if the project has none.
    pub fn of(project: &Path) -> Result<Self> {
        let path = project.join(FILE_NAME);
        let text = if path.exists() { input::read_text(&path)? } else { String::new() };
        Self::parse(path.clone(), if text.trim().is_empty() { START } else { &text })
            .with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(path: PathBuf, text: &str) -> Result<Self> {
        let document: DocumentMut = text.parse()?;
        if let Some(format) = document.get("format").and_then(Item::as_integer).filter(|&format| format > FORMAT) {
            bail!("it has format {format}, which is newer than this flakesift reads. Upgrade flakesift");
        }
        let (mut ids, mut entries) = (HashSet::new(), Vec::new());
        for Written { id, reason, added, expires, verdict, min_rate } in toml::from_str::<Content>(text)?.test {
            ensure!(ids.insert(id.clone()), "{id:.200?} has two entries. Remove one");
            ensure!(
                min_rate.is_none_or(|rate| (0.0..=1.0).contains(&rate)),
                "the min-rate of {id:.200?} must be from 0 to 1"
            );
            entries.push(Entry { id, reason, added: added.0, expires: expires.0, verdict, min_rate });
        }
        Ok(Self { path, entries, document })
    }

    /// Reads it, lets `change` work on it, and saves it if that changed it. Other commands wait meanwhile.
    pub fn edit<T>(project: &Path, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // Not every file system can lock a folder, and two commands at once are rare.
        let _lock = File::open(project).and_then(|folder| folder.lock().map(|()| folder));
        let mut file = Self::of(project)?;
        let before = file.entries.clone();
        let outcome = change(&mut file)?;
        if file.entries != before {
            file.save().with_context(|| format!("cannot write {}", file.path.display()))?;
        }
        Ok(outcome)
    }

    fn save(&self) -> Result<()> {
        let (text, path) = (self.document.to_string(), self.path.canonicalize().unwrap_or(self.path.clone()));
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        let has_crlf = fs::read(&path).is_ok_and(|old| old.windows(2).any(|pair| pair == b"\r\n"));
        new.write_all(if has_crlf { text.replace('\n', "\r\n") } else { text }.as_bytes())?;
        new.as_file()
            .set_permissions(fs::metadata(&path).map_or(PermissionsExt::from_mode(0o644), |old| old.permissions()))?;
        new.persist(path)?;
        Ok(())
    }

    fn change_tables(&mut self, change: impl FnOnce(&mut ArrayOfTables)) {
        let item = self.document.entry("test").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
        let mut tables = std::mem::take(item).into_array_of_tables().unwrap_or_default();
        change(&mut tables);
        *item = Item::ArrayOfTables(tables);
    }

    pub fn entry_of(&self, id: &str) -> Option<&Entry> {
        covering(&self.entries, &[id])[0]
    }

    /// In place of any entry of its id.
    pub fn put(&mut self, entry: Entry) {
        let known = self.entries.iter().position(|known| known.id == entry.id);
        self.change_tables(|tables| match known.and_then(|at| tables.get_mut(at)) {
            Some(table) => fill(table, &entry),
            None => tables.push(table_of(&entry)),
        });
        match known {
            Some(at) => self.entries[at] = entry,
            None => self.entries.push(entry),
        }
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(at) = self.entries.iter().position(|entry| entry.id == id) {
            self.change_tables(|tables| drop(tables.remove(at)));
            self.entries.remove(at);
        }
    }
}

fn table_of(entry: &Entry) -> Table {
    let mut table = Table::new();
    fill(&mut table, entry);
    table
}

/// A text of several lines could look like further entries to a reviewer. JSON's escapes are TOML's too.
fn on_one_line(text: &str) -> Item {
    let escaped = serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f");
    value(escaped.parse::<toml_edit::Value>().unwrap_or_else(|_| text.into()))
}

fn fill(table: &mut Table, entry: &Entry) {
    let date = |day: Date| day.to_string().parse::<toml_edit::Datetime>().map(value).ok();
    let fields = [
        ("id", Some(on_one_line(&entry.id))),
        ("reason", Some(on_one_line(&entry.reason))),
        ("added", date(entry.added)),
        ("expires", date(entry.expires)),
        ("verdict", entry.verdict.map(|verdict| value(word(verdict)))),
        ("min-rate", entry.min_rate.map(value)),
    ];
    for (name, mut item) in fields.into_iter().filter_map(|(name, item)| Some((name, item?))) {
        if let Some((new, old)) = item.as_value_mut().zip(table.get(name).and_then(Item::as_value)) {
            *new.decor_mut() = old.decor().clone();
        }
        table[name] = item;
    }
}

/// As it would stand in the file.
pub fn text_of(entry: &Entry) -> String {
    format!("[[test]]\n{}", table_of(entry))
}

/// In UTC, so that a laptop and CI agree.
pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub fn today() -> Date {
    day_of(Timestamp::now())
}
