//! Finds the project's files that a module names, since it may read them on a path that its traced run did not take.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use aho_corasick::AhoCorasick;

/// Of the files that are imported by their stem.
const SCRIPT_ENDINGS: [&str; 9] = ["py", "js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx"];
/// These are imported by the name of their folder.
const PACKAGE_STEMS: [&str; 2] = ["__init__", "index"];

/// The files that can be named.
pub(super) struct Mentions {
    /// Finds the name of a file without its folders, and gives a position in `by_name`.
    names: AhoCorasick,
    by_name: Vec<Vec<String>>,
    scripts_by_stem: HashMap<String, Vec<String>>,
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
    line.starts_with([' ', '\t']) || ["import(", "import_module(", "require("].iter().any(|call| line.contains(call))
}

impl Mentions {
    pub fn among<'a>(files: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (mut by_name, mut scripts_by_stem) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for file in files {
            match imported_as(Path::new(file)).filter(|_| is_script(file)) {
                Some(stem) => scripts_by_stem.entry(stem.to_owned()).or_default().push(file.to_owned()),
                None => by_name.entry(file.rsplit('/').next()?).or_default().push(file.to_owned()),
            }
        }
        let (names, by_name): (Vec<_>, _) = by_name.into_iter().unzip();
        Some(Self { names: AhoCorasick::new(names).ok()?, by_name, scripts_by_stem })
    }

    /// What the files that were `read` name, and what the scripts among those would load in turn.
    pub fn by<'a>(&'a self, read: &BTreeSet<&'a str>, bytes_of: impl Fn(&str) -> Vec<u8>) -> BTreeSet<&'a str> {
        let (mut left, mut found) = (Vec::from_iter(read.iter().copied()), BTreeSet::new());
        while let Some(file) = left.pop() {
            let bytes = bytes_of(file);
            let data = self.names.find_overlapping_iter(&bytes).flat_map(|name| &self.by_name[name.pattern()]);
            let text = String::from_utf8_lossy(if is_script(file) { &bytes } else { &[] });
            let imports = text.lines().filter(|line| line.contains("import") || line.contains("require("));
            let words = imports
                .filter(|line| is_lazy(line) || !read.contains(file))
                .flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter)));
            for named in data.chain(words.filter_map(|word| self.scripts_by_stem.get(word)).flatten()) {
                let is_new = !read.contains(&**named) && found.insert(&**named);
                left.extend((is_new && is_script(named)).then_some(&**named));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_and_lazy_imports_are_found_with_all_that_those_load() {
        let files = HashMap::from([
            ("test_a.py", "import cart\n# stock\ndef test():\n    if rare(): open('rates.json')\n    import tax"),
            ("tax/__init__.py", "from .zones import ZONES"),
            ("tax/zones.py", "ZONES = open('zones.csv')"),
            ("data/rates.json", "other.json"),
            ("zones.csv", ""),
            ("other.json", ""),
            ("cart.py", ""),
            ("stock.py", ""),
        ]);
        let mentions = Mentions::among(files.keys().copied()).unwrap();
        let found = mentions.by(&["test_a.py", "cart.py"].into(), |file| files[file].into());
        assert_eq!(Vec::from_iter(found), ["data/rates.json", "tax/__init__.py", "tax/zones.py", "zones.csv"]);
    }
}
