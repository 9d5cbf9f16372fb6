//! Finds the project's files that a module names, since it may read them on a path that its traced run did not take.
//!
//! A name that is computed still has its folder or its ending in the code. It is given as a pattern, such as `*.json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use aho_corasick::AhoCorasick;
use flakesift_core::history::inputs::BUILT;

use super::kinds::is_code;

/// Of the files that are imported by their stem.
const SCRIPT_ENDINGS: [&str; 9] = ["py", "js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx"];
/// These are imported by the name of their folder.
const PACKAGE_STEMS: [&str; 2] = ["__init__", "index"];
const QUOTES: [char; 3] = ['"', '\'', '`'];
const IMPORTS: [&str; 4] = ["import(", "import_module(", "__import__(", "require("];
/// Code that lists a folder can read a file of which it names no part.
const LISTINGS: [&str; 6] = ["glob(", "iterdir(", "listdir(", "os.walk(", "readdir", "scandir("];
const ALL_DATA: &str = "*";

/// The files that can be named.
pub(super) struct Mentions {
    /// Finds the name of a file without its folders, and gives a position in `by_name`.
    names: AhoCorasick,
    by_name: Vec<(String, Vec<String>)>,
    /// Finds the folder or the ending of data, and gives a position in `by_part`, which has their patterns.
    parts: AhoCorasick,
    by_part: Vec<String>,
    scripts_by_stem: BTreeMap<String, Vec<String>>,
    patterns: BTreeMap<String, Vec<String>>,
}

fn is_script(file: &str) -> bool {
    file.rsplit_once('.').is_some_and(|(_, ending)| SCRIPT_ENDINGS.contains(&ending))
}

fn imported_as(script: &Path) -> Option<&str> {
    let stem = script.file_stem()?.to_str()?;
    if PACKAGE_STEMS.contains(&stem) { script.parent()?.file_name()?.to_str() } else { Some(stem) }
}

/// An import that is not made whenever its file is loaded.
fn is_lazy(line: &str) -> bool {
    line.starts_with([' ', '\t']) || IMPORTS.iter().any(|call| line.contains(call))
}

/// Whether the line imports something other than one plain string.
fn computes_an_import(line: &str) -> bool {
    let is_plain = |argument: &str| {
        let after = argument.strip_prefix(QUOTES).and_then(|text| text.split_once(QUOTES));
        after.is_some_and(|(name, rest)| !name.contains('$') && rest.starts_with([')', ',']))
    };
    IMPORTS.iter().any(|call| line.split(call).skip(1).any(|argument| !is_plain(argument)))
}

/// No other test is imported by a computed name, and an edit of one would otherwise reach them all.
fn is_named_as_test(name: &str) -> bool {
    name.starts_with("test_") || ["_test.", ".test.", ".spec."].iter().any(|mark| name.contains(mark))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))
}

/// The patterns that stand for `file` where only a part of its name is written out.
fn patterns_of(file: &str) -> Vec<String> {
    let (folders, name) = file.rsplit_once('/').unwrap_or(("", file));
    let ending = name.rsplit_once('.').map(|(_, ending)| format!("*.{ending}"));
    match is_script(file) {
        true if is_named_as_test(name) => Vec::new(),
        true => ending.into_iter().collect(),
        false => {
            let folders = folders.split('/').filter(|folder| !folder.is_empty()).map(|folder| format!("{folder}/*"));
            folders.chain(ending).chain([ALL_DATA.into()]).collect()
        }
    }
}

impl Mentions {
    pub fn among<'a>(files: impl Iterator<Item = &'a str>) -> Option<Self> {
        let [mut by_name, mut scripts_by_stem, mut patterns] = <[BTreeMap<String, Vec<String>>; 3]>::default();
        for file in files {
            match imported_as(Path::new(file)).filter(|_| is_script(file)) {
                Some(stem) => scripts_by_stem.entry(stem.into()).or_default().push(file.into()),
                None => by_name.entry(file.rsplit('/').next()?.into()).or_default().push(file.into()),
            }
            patterns_of(file).into_iter().for_each(|pattern| patterns.entry(pattern).or_default().push(file.into()));
        }
        let by_name = Vec::from_iter(by_name);
        let of_data = patterns.iter().filter(|(pattern, files)| *pattern != ALL_DATA && !is_script(&files[0]));
        let by_part = Vec::from_iter(of_data.map(|(pattern, _)| pattern.clone()));
        Some(Self {
            names: AhoCorasick::new(by_name.iter().map(|(name, _)| name)).ok()?,
            parts: AhoCorasick::new(by_part.iter().map(|pattern| pattern.trim_matches(['*', '/']))).ok()?,
            by_name,
            by_part,
            scripts_by_stem,
            patterns,
        })
    }

    /// The files of a pattern that [`Self::by`] has given.
    pub fn matching(&self, pattern: &str) -> Option<&[String]> {
        self.patterns.get(pattern).map(Vec::as_slice)
    }

    /// The files and patterns that those that were `read` name, and what the scripts among them would load in turn.
    pub fn by<'a>(&'a self, read: &BTreeSet<&'a str>, bytes_of: impl Fn(&str) -> Vec<u8>) -> BTreeSet<&'a str> {
        let (mut left, mut found) = (Vec::from_iter(read.iter().copied()), BTreeSet::new());
        while let Some(file) = left.pop() {
            let bytes = bytes_of(file);
            let mut named =
                Vec::from_iter(self.names.find_overlapping_iter(&bytes).flat_map(|own| &self.by_name[own.pattern()].1));
            if is_script(file) {
                named.extend(self.in_script(&String::from_utf8_lossy(&bytes), read.contains(file)));
            } else if file.starts_with(BUILT) || is_code(Path::new(file)) {
                // Compiled code does not show where its strings end.
                let parts = BTreeSet::from_iter(self.parts.find_overlapping_iter(&bytes).map(|own| own.pattern()));
                named.extend(parts.into_iter().map(|part| &self.by_part[part]));
            }
            for named in named.into_iter().filter(|named| !read.contains(&***named) && found.insert(&***named)) {
                left.extend((is_script(named) && self.matching(named).is_none()).then_some(&**named));
            }
        }
        found
    }

    fn in_script(&self, text: &str, was_loaded: bool) -> Vec<&String> {
        let imports = text.lines().filter(|line| line.contains("import") || line.contains("require("));
        let mut stems = Vec::from_iter(imports.filter(|line| is_lazy(line) || !was_loaded).flat_map(words));
        let mut patterns = Vec::new();
        if text.lines().any(computes_an_import) {
            patterns.extend(SCRIPT_ENDINGS.map(|ending| format!("*.{ending}")));
        }
        // Every string is one of these pieces, and the code between two strings matches nothing.
        for piece in text.split(QUOTES) {
            let is_path = piece.contains(['.', '/']) && !piece.contains(char::is_whitespace);
            stems.extend(words(piece).filter(|_| is_path));
            let name = piece.rsplit('/').next().unwrap_or(piece);
            if !self.is_whole_name(name) {
                patterns.extend(piece.split('/').map(|folder| format!("{folder}/*")));
                patterns.extend(name.rsplit_once('.').map(|(_, ending)| format!("*.{ending}")));
            }
        }
        let loads_any_script = patterns.iter().any(|own| is_script(own) && self.patterns.contains_key(own));
        if loads_any_script || LISTINGS.iter().any(|call| text.contains(call)) {
            patterns.push(ALL_DATA.into());
        }
        let patterns = patterns.iter().filter_map(|own| self.patterns.get_key_value(own)).map(|(pattern, _)| pattern);
        stems.into_iter().filter_map(|stem| self.scripts_by_stem.get(stem)).flatten().chain(patterns).collect()
    }

    fn is_whole_name(&self, name: &str) -> bool {
        let stem = name.rsplit_once('.').filter(|_| is_script(name)).map(|(stem, _)| stem);
        stem.is_some_and(|stem| self.scripts_by_stem.contains_key(stem))
            || self.by_name.binary_search_by_key(&name, |(own, _)| own).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `code` names, as the file `read`.
    fn named_by(read: &str, code: &str) -> String {
        let files = BTreeMap::from([
            ("test_a.py", ""),
            ("test_b.py", "open('other.json')"),
            ("tax/__init__.py", "from .zones import ZONES"),
            ("tax/zones.py", "ZONES = open('zones.csv')"),
            ("data/rates.json", "other.json"),
            ("zones.csv", ""),
            ("other.json", ""),
            ("cart.py", ""),
            ("stock.py", ""),
        ]);
        let mentions = Mentions::among(files.keys().copied()).unwrap();
        let text_of = |file: &str| if file == read { code } else { files[file] }.into();
        Vec::from_iter(mentions.by(&[read, "cart.py"].into(), text_of)).join(" ")
    }

    #[test]
    fn data_and_lazy_imports_are_found_with_all_that_those_load() {
        let code = "import cart\n# stock\ndef test():\n    if rare(): open('data/rates.json')\n    import tax";
        assert_eq!(named_by("test_a.py", code), "data/rates.json tax/__init__.py tax/zones.py zones.csv");
    }

    #[test]
    fn a_computed_name_stands_for_every_file_that_it_could_be() {
        for (code, expected) in [
            ("open(f'{pick() + 1}.json')", "*.json"),
            ("open('%s_old.csv' % pick())", "*.csv"),
            ("(ROOT / 'data' / pick()).read_text()", "data/*"),
            ("open(choice(os.listdir(HERE)))", "*"),
            ("import_module(pick())", "* *.py"),
            ("import_module('cart.' + pick())", "* *.py"),
            ("open('rates.json')", "data/rates.json"),
            ("import_module('stock')", "stock.py"),
            ("patch('stock.level'); run(['python', 'cart.py'])", "stock.py"),
            ("assert reply.json() == 'the data', 'no stock'", ""),
        ] {
            assert_eq!(named_by("test_a.py", code), expected, "{code}");
        }
        assert_eq!(named_by("//built/shop", "\0open%d.csvdatabase\0"), "*.csv data/*");
    }
}
