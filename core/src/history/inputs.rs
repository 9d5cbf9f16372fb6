//! What a job's tests depended on, and which of its modules would do the same today.
//!
//! A module depends on what it was seen to read. It also depends on every input of the job that no module was seen to
//! read, since a rare path may read that, and on which of those there are. In doubt, it has changed.

use std::collections::{BTreeMap, HashMap, HashSet};

/// It starts the name of an input that matters only to those who read it, such as a file that git ignores.
pub const IF_READ: &str = "?/";
/// These start the names of inputs that are no files. No path does.
pub const SETTING: &str = "//setting/";
pub const VARIABLE: &str = "//variable/";
pub const BUILT: &str = "//built/";
/// Only whether the file of the name after it is there.
pub const PRESENCE: &str = "//presence/";
/// The file of the name after it, or all of a pattern, for a module that was not seen to read it but names it.
pub const MENTIONED: &str = "//mentioned/";
/// The digest of a file that is not there.
pub const ABSENT: u64 = 0;

const PROSE_ENDINGS: [&str; 3] = [".adoc", ".md", ".rst"];
const PROSE_STARTS: [&str; 5] = ["AUTHORS", "CHANGELOG", "CODEOWNERS", "LICENSE", "README"];
/// The starts of the paths that CI services, editors, bots and linters keep their settings in.
const SETTINGS_OF_CI: [&str; 13] = [
    ".circleci/",
    ".devcontainer/",
    ".editorconfig",
    ".github/",
    ".gitlab-ci.yml",
    ".gitlab/",
    ".golangci.",
    ".idea/",
    ".mailmap",
    ".pre-commit-config.",
    ".readthedocs.",
    ".vscode/",
    "renovate.json",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// A path from the project's folder, or an absolute one.
    pub name: String,
    pub digest: u64,
    /// It matters also to modules that were not seen to read it, unless another was.
    pub is_general: bool,
}

/// The inputs of one job. Each name stands once.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    all: Vec<Input>,
    positions: HashMap<String, u32>,
    /// The positions of what each module reads. One that has not been traced depends on everything.
    pub modules: BTreeMap<String, Option<Vec<u32>>>,
}

/// How the present differs from an earlier job's inputs.
#[derive(Debug, Default)]
pub struct Difference<'a> {
    pub unchanged_modules: HashSet<&'a str>,
    /// One of the inputs that have changed, and one that matters to every module if there is any.
    pub example: Option<&'a str>,
}

/// Whether a file is for people or for CI, by its name.
pub fn is_prose(name: &str) -> bool {
    let own = name.rsplit('/').next().unwrap_or(name);
    let has_prose_name = PROSE_STARTS.iter().any(|start| own.starts_with(start));
    let is_prose_file = has_prose_name || PROSE_ENDINGS.iter().any(|ending| own.ends_with(ending));
    !name.starts_with('/') && (is_prose_file || SETTINGS_OF_CI.iter().any(|start| name.starts_with(start)))
}

impl FromIterator<Input> for Inputs {
    fn from_iter<I: IntoIterator<Item = Input>>(all: I) -> Self {
        let mut inputs = Self::default();
        all.into_iter().for_each(|input| _ = inputs.add(input));
        inputs
    }
}

impl Input {
    /// Takes a name that may start with [`IF_READ`].
    pub fn new(name: &str, digest: u64) -> Self {
        Self { name: name.strip_prefix(IF_READ).unwrap_or(name).into(), digest, is_general: !name.starts_with(IF_READ) }
    }
}

impl Inputs {
    pub fn all(&self) -> &[Input] {
        &self.all
    }

    /// The first digest of a name stands.
    fn add(&mut self, input: Input) -> u32 {
        let position = *self.positions.entry(input.name.clone()).or_insert(self.all.len() as u32);
        self.all.extend((position as usize == self.all.len()).then_some(input));
        position
    }

    fn digest(&self, name: &str) -> u64 {
        self.positions.get(name).map_or(ABSENT, |&at| self.all[at as usize].digest)
    }

    pub fn set_reads<'a>(&mut self, module: &str, reads: impl Iterator<Item = (&'a str, u64)>) {
        let mut add = |(name, digest): (&str, u64)| self.add(Input { name: name.into(), digest, is_general: false });
        let mut positions: Vec<u32> = reads.map(&mut add).collect();
        positions.sort_unstable();
        self.modules.insert(module.into(), Some(positions));
    }

    pub fn reads(&self, module: &str) -> Option<impl Iterator<Item = (&str, u64)>> {
        let inputs = self.modules.get(module)?.as_ref()?.iter().filter_map(|&at| self.all.get(at as usize));
        Some(inputs.map(|input| (&*input.name, input.digest)))
    }

    fn are_read(&self) -> Vec<bool> {
        let mut are_read = vec![false; self.all.len()];
        for &at in self.modules.values().flatten().flatten() {
            are_read.get_mut(at as usize).into_iter().for_each(|is_read| *is_read = true);
        }
        are_read
    }

    pub fn reads_prose(&self) -> bool {
        self.all.iter().zip(self.are_read()).any(|(own, is_read)| is_read && own.is_general && is_prose(&own.name))
    }

    /// `present` has today's digests of all that is here. Files with the `compiled` endings reach the tests only in
    /// what is built from them. Inputs that are `ignored` count as unchanged.
    pub fn difference<'a>(
        &'a self,
        present: &'a Self,
        compiled: &[String],
        ignored: impl Fn(&str) -> bool,
    ) -> Difference<'a> {
        let is_module = |name: &str| self.modules.contains_key(name) || present.modules.contains_key(name);
        let reads_prose = self.reads_prose();
        let is_exempt = |name: &str| {
            let is_compiled = compiled.iter().any(|ending| name.ends_with(ending)) && !name.starts_with('/');
            is_module(name) || is_compiled || (is_prose(name) && !reads_prose)
        };
        let is_changed = |own: &Input| present.digest(&own.name) != own.digest && !ignored(&own.name);
        let are_changed: Vec<bool> = self.all.iter().map(is_changed).collect();
        let changed = || self.all.iter().zip(&are_changed).filter(|(_, is_changed)| **is_changed).map(|(own, _)| own);
        let is_added = |new: &&Input| new.is_general && self.digest(&new.name) == ABSENT && !ignored(&new.name);
        let added = || present.all.iter().filter(is_added);
        let is_removed = |own: &Input| present.digest(&own.name) == ABSENT;

        let are_read = self.are_read();
        let is_read = |own: &Input| are_read[self.positions[&own.name] as usize];
        // Nothing tells which modules name a piece of prose.
        let is_unclaimed = |own: &Input| is_removed(own) || !is_read(own) || is_prose(&own.name);
        let unclaimed = changed().filter(|own| own.is_general && is_unclaimed(own));
        if let Some(general) = unclaimed.chain(added()).find(|input| !is_exempt(&input.name)) {
            return Difference { example: Some(&general.name), ..Difference::default() };
        }
        // What git ignores comes and goes for reasons of its own.
        let counts = |own: &&Input| own.is_general || !is_removed(own);
        let has_any_change = changed().any(|own| counts(&own)) || added().any(|new| !is_module(&new.name));
        let is_unchanged = |(module, reads): &(&String, &Option<Vec<u32>>)| {
            let own_file = self.positions.get(*module);
            let is_same = |at: &u32| are_changed.get(*at as usize) == Some(&false);
            reads.as_ref().map_or(!has_any_change, |reads| reads.iter().chain(own_file).all(is_same))
        };
        let matters = |own: &&Input| is_read(own) || own.is_general;
        let example = changed().filter(matters).chain(added()).find(|own| reads_prose || !is_prose(&own.name));
        Difference {
            unchanged_modules: self.modules.iter().filter(is_unchanged).map(|(module, _)| &**module).collect(),
            example: example.map(|input| &*input.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 9] =
        ["a.py", "b.py", "c.py", "shop.py", "rare.json", "README.md", "lib.rs", "?/data.bin", "//variable/TZ"];

    /// `a.py` reads `shop.py` and two other things, `b.py` only itself, and `c.py` is not traced.
    fn unchanged(edits: &[(&str, u64)]) -> String {
        let mut earlier: Inputs = FILES.iter().map(|name| Input::new(name, 1)).collect();
        let extra = [("/usr/lib/z.so", 1), ("/etc/shop", ABSENT)];
        earlier.set_reads("a.py", [("shop.py", 1), ("data.bin", 1)].into_iter().chain(extra));
        earlier.set_reads("b.py", [].into_iter());
        earlier.modules.insert("c.py".into(), None);
        let now = edits.iter().copied().chain(FILES.map(|name| (name, 1))).chain([("?//usr/lib/z.so", 1)]);
        let mut present: Inputs = now.map(|(name, digest)| Input::new(name, digest)).collect();
        present.modules.insert("d.py".into(), None);
        let mut modules = Vec::from_iter(earlier.difference(&present, &[".rs".into()], |_| false).unchanged_modules);
        modules.sort_unstable();
        modules.concat().replace(".py", "")
    }

    #[test]
    fn a_change_reaches_those_who_read_it_or_all_if_nobody_was_seen_to() {
        for (edit, expected) in [
            (("d.py", 1), "abc"),
            (("?/report.html", 1), "abc"),
            (("shop.py", 2), "b"),
            (("?/data.bin", 2), "b"),
            (("?//usr/lib/z.so", 2), "b"),
            (("?//etc/shop", 2), "b"),
            (("b.py", 2), "a"),
            (("README.md", 2), "ab"),
            (("lib.rs", 2), "ab"),
            (("rare.json", 2), ""),
            (("conftest.py", 1), ""),
            (("shop.py", ABSENT), ""),
            (("//variable/TZ", 2), ""),
            (("//variable/LANG", 1), ""),
        ] {
            assert_eq!(unchanged(&[edit]), expected, "{edit:?}");
        }
    }
}
