//! Gives each test of a project one number, whether a runner or a report names it.

use std::collections::BTreeSet;

use flakesift_core::{
    names::{Reported, pairs},
    select::{named, positions},
};
use foldhash::HashMap;
use redb::ReadableTable;

use super::{BLOCK, Fallible, NAMES, key, keys_of, name_block::NameBlock};

/// At least one of the first two is set.
#[derive(Clone, Copy, Default)]
pub(crate) struct Name<'a> {
    pub id: &'a str,
    pub reported: &'a str,
    /// As the first report gave it.
    pub file: &'a str,
}

impl<'a> Name<'a> {
    /// Of a test in a report, or in a run that flakesift has listened to.
    pub fn of_result(name: &'a str, file: &'a str, is_heard: bool) -> Self {
        if is_heard { Self { id: name, ..Self::default() } } else { Self { id: "", reported: name, file } }
    }

    pub fn shown(self) -> &'a str {
        if self.id.is_empty() { self.reported } else { self.id }
    }

    fn as_reported(self) -> Reported<'a> {
        Reported { id: self.reported, file: self.file }
    }
}

#[derive(Default)]
pub(crate) struct Names {
    blocks: Vec<NameBlock>,
    changed_blocks: BTreeSet<u32>,
}

impl Names {
    /// Blocks in which no name has `part` are left empty.
    pub(super) fn read(table: &impl ReadableTable<u128, &'static [u8]>, project: u32, part: &str) -> Fallible<Self> {
        let (mut names, mut block) = (Self::default(), NameBlock::default());
        for entry in table.range(keys_of(project))? {
            block.decode(entry?.1.value())?;
            names.blocks.push(if block.may_have(part) { std::mem::take(&mut block) } else { NameBlock::default() });
        }
        Ok(names)
    }

    pub(super) fn write(&self, write: &redb::WriteTransaction, project: u32) -> Fallible<()> {
        let mut table = write.open_table(NAMES)?;
        for &block in &self.changed_blocks {
            table.insert(key(project, block, 0), &*self.blocks[block as usize].encode())?;
        }
        Ok(())
    }

    pub fn count(&self) -> u32 {
        self.blocks.last().map_or(0, |last| (self.blocks.len() as u32 - 1) * BLOCK + last.count())
    }

    pub(super) fn blocks(&self) -> u32 {
        self.blocks.len() as u32
    }

    /// The ids of the tests, but for those that have been forgotten.
    pub fn shown(&self) -> impl Iterator<Item = &str> {
        self.all().map(Name::shown).filter(|id| !id.is_empty())
    }

    pub(super) fn clear(&mut self, number: u32) {
        if let Some(block) = self.blocks.get_mut((number / BLOCK) as usize) {
            block.clear(number % BLOCK);
            self.changed_blocks.insert(number / BLOCK);
        }
    }

    pub fn get(&self, number: u32) -> Name<'_> {
        let block = self.blocks.get((number / BLOCK) as usize);
        let [id, reported, file] = block.map(|block| block.get(number % BLOCK)).unwrap_or_default();
        Name { id, reported, file }
    }

    fn all(&self) -> impl Iterator<Item = Name<'_>> + Clone {
        (0..self.count()).map(|number| self.get(number))
    }

    fn numbers_of(&self, is_wanted: impl Fn(Name) -> bool) -> Vec<u32> {
        (0..self.count())
            .filter(|&number| !self.get(number).shown().is_empty() && is_wanted(self.get(number)))
            .collect()
    }

    /// Sets the parts that `name` has. `number` may be the next.
    fn set(&mut self, number: u32, Name { id, reported, file }: Name) {
        self.blocks.resize_with(self.blocks.len().max((number / BLOCK) as usize + 1), NameBlock::default);
        self.blocks[(number / BLOCK) as usize].fill(number % BLOCK, [id, reported, file]);
        self.changed_blocks.insert(number / BLOCK);
    }

    /// The number of each, which are all of a runner or all of reports, and distinct. A name that is new joins the test
    /// that the other kind has for it, if there is exactly one.
    pub fn number(&mut self, names: &[Name]) -> Vec<u32> {
        let is_of_runner = names.first().is_some_and(|name| !name.id.is_empty());
        let own: fn(Name) -> &str = if is_of_runner { |name| name.id } else { |name| name.reported };
        let known: HashMap<&str, u32> = self.all().map(own).zip(0..self.count()).collect();
        let mut numbers: Vec<Option<u32>> = names.iter().map(|&name| known.get(own(name)).copied()).collect();

        let new: Vec<usize> = (0..names.len()).filter(|&at| numbers[at].is_none()).collect();
        let others = self.numbers_of(|name| !new.is_empty() && own(name).is_empty());
        if !others.is_empty() {
            let new_names: Vec<Name> = new.iter().map(|&at| names[at]).collect();
            let other_names: Vec<Name> = others.iter().map(|&number| self.get(number)).collect();
            let (of_runner, of_reports) =
                if is_of_runner { (new_names, other_names) } else { (other_names, new_names) };
            let ids: Vec<&str> = of_runner.iter().map(|name| name.id).collect();
            for (id, reported) in pairs(&ids, &of_reports.into_iter().map(Name::as_reported).collect::<Vec<_>>()) {
                let (name, other) = if is_of_runner { (id, reported) } else { (reported, id) };
                numbers[new[name]] = Some(others[other]);
            }
        }
        for at in new {
            let number = *numbers[at].get_or_insert(self.count());
            self.set(number, names[at]);
        }
        numbers.into_iter().flatten().collect()
    }

    /// The test of each id that has one, with the id's position. An id is a runner's or a report's, whichever of the two
    /// the history has.
    pub fn known_as(&self, ids: &[&str]) -> Vec<(u32, usize)> {
        if ids.is_empty() {
            return Vec::new();
        }
        let of_runner: Vec<&str> = self.all().map(|name| name.id).collect();
        let of_reports: HashMap<&str, u32> = self.all().map(|name| name.reported).zip(0..).collect();
        let found = positions(&of_runner, ids).into_iter().zip(ids);
        let mut found: Vec<_> = found.map(|(at, id)| of_reports.get(id).copied().or(at.map(|at| at as u32))).collect();
        let unknown: Vec<usize> = (0..ids.len()).filter(|&at| found[at].is_none()).collect();
        let others = self.numbers_of(|name| !unknown.is_empty() && name.id.is_empty());
        let reported: Vec<Reported> = others.iter().map(|&number| self.get(number).as_reported()).collect();
        for (id, other) in pairs(&unknown.iter().map(|&at| ids[at]).collect::<Vec<_>>(), &reported) {
            found[unknown[id]] = Some(others[other]);
        }
        found.into_iter().zip(0..).filter_map(|(test, at)| Some((test?, at)).filter(|_| !ids[at].is_empty())).collect()
    }

    pub fn exactly(&self, id: &str) -> Vec<u32> {
        self.numbers_of(|name| !id.is_empty() && (name.id == id || name.reported == id))
    }

    /// The tests that a user's words name, by the first way of reading them that names any.
    pub fn find(&self, pattern: &str) -> Vec<u32> {
        let is_known = |number: &u32| !self.get(*number).shown().is_empty();
        let numbers = |found: Vec<usize>| found.into_iter().map(|at| at as u32).filter(is_known).collect();
        let reported = || self.all().map(Name::as_reported).collect::<Vec<_>>();
        let ways: [&dyn Fn() -> Vec<u32>; 4] = [
            &|| self.exactly(pattern),
            &|| numbers(named(self.all().map(Name::shown), pattern)),
            &|| numbers(named(self.all().map(|name| name.reported), pattern)),
            // A runner's id, for a test that only reports have named.
            &|| pairs(&[pattern], &reported()).into_iter().map(|(_, at)| at as u32).collect(),
        ];
        let mut found = ways.into_iter().filter(|_| !pattern.is_empty()).map(|way| way());
        found.find(|found| !found.is_empty()).unwrap_or_default()
    }
}
