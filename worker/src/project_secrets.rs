//! Finds the variables that tests have and flakesift's own environment lacks, so that the secrets among them are masked.

use std::{
    fs::{self, File},
    path::Path,
};

use flakesift_reports::text::Text;
use walkdir::WalkDir;

use crate::files::is_foreign;

pub type Variables = Vec<(String, String)>;

/// It reaches `packages/NAME/.env` and `tests/NAME/.env`.
const DEPTH: usize = 3;
const MOST_BYTES: u64 = 1 << 20;
const TEMPLATE_ENDINGS: [&str; 4] = [".dist", ".example", ".sample", ".template"];

pub fn own_variables() -> Variables {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}

/// Each `NAME=VALUE` of a script, as a shell reads it and as it stands. Libraries for `.env` files differ in just that.
pub fn assignments(text: &str) -> Variables {
    let words = [text].into_iter().chain(text.lines()).filter_map(shlex::split).flatten();
    let lines = text.lines().map(|line| line.trim_start().trim_start_matches("export ").to_owned());
    let assignment = |part: String| {
        let (name, value) = part.split_once('=')?;
        let (name, value) = (name.trim(), value.split(" #").next()?.trim().trim_matches(['"', '\'']));
        // A value that refers to another variable is no secret itself.
        let is_reference = value.starts_with("${") || value.starts_with("$(");
        (!name.contains(char::is_whitespace) && !is_reference).then(|| (name.to_owned(), value.to_owned()))
    };
    words.chain(lines).filter_map(assignment).collect()
}

/// Those of files such as `.env`, `.env.test` and `local.env`.
pub fn in_env_files(project: &Path) -> Variables {
    let is_wanted = |name: &str| {
        (name.starts_with(".env") || name.ends_with(".env")) && !TEMPLATE_ENDINGS.iter().any(|end| name.ends_with(end))
    };
    let entries = WalkDir::new(project).max_depth(DEPTH).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|own| own.depth() == 0 || !own.file_type().is_dir() || !is_foreign(own.path()));
    let files = entries.flatten().filter(|own| own.file_name().to_str().is_some_and(is_wanted) && own.path().is_file());
    let texts = files.filter_map(|own| Text::new(File::open(own.path()).ok()?).whole(MOST_BYTES).ok());
    texts.flat_map(|text| assignments(&text)).collect()
}

/// Those of each running process that has `mark` in one of them. Only Linux tells.
pub fn of_processes_with(mark: &str) -> impl Iterator<Item = Variables> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let environments = processes.filter_map(|process| fs::read(process.path().join("environ")).ok());
    let marked =
        environments.map(|own| String::from_utf8_lossy(&own).into_owned()).filter(move |own| own.contains(mark));
    marked.map(|own| {
        own.split('\0').filter_map(|own| own.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_is_found_however_it_is_written() {
        for (text, value) in [
            ("export A=one # a remark\n", "one"),
            ("B=it's\nA = \"two words\"\n", "two words"),
            ("B=1\nA=\"first\nsecond\"\n", "first\nsecond"),
            ("A=pa$$ w\\rd", "pa$$ w\\rd"),
            ("cd x && A='a b' make", "a b"),
        ] {
            assert!(super::assignments(text).contains(&("A".into(), value.into())), "{text}");
        }
    }
}
