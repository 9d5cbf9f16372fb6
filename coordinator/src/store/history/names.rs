//! Gives each test of a project one number, whether a runner or a report names it.

use std::collections::{BTreeSet, HashMap};

use flakesift_core::select::matching;
use flakesift_reports::identity::{Reported, pairs};
use prost::Message;
use redb::ReadableTable;

use super::{BLOCK, Fallible, NAMES, key, keys_of, records::NamesRecord};

/// At least one of the first two is set.
#[derive(Clone, Message)]
pub(crate) struct Name {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub reported: String,
    /// As the first report gave it.
    #[prost(string, tag = "3")]
    pub file: String,
}

impl Name {
    pub fn shown(&self) -> &str {
        if self.id.is_empty() { &self.reported } else { &self.id }
    }

    fn as_reported(&self) -> Reported<'_> {
        Reported { id: &self.reported, file: &self.file }
    }
}

#[derive(Default)]
pub(crate) struct Names {
    /// By number.
    pub all: Vec<Name>,
    changed_blocks: BTreeSet<u32>,
}

impl Names {
    pub(super) fn read(table: &impl ReadableTable<u128, &'static [u8]>, project: u32) -> Fallible<Self> {
        let mut names = Self::default();
        for block in table.range(keys_of(project))? {
            names.all.extend(NamesRecord::decode(block?.1.value())?.names);
        }
        Ok(names)
    }

    pub(super) fn write(&self, write: &redb::WriteTransaction, project: u32) -> Fallible<()> {
        let mut table = write.open_table(NAMES)?;
        for &block in &self.changed_blocks {
            let names = self.all[(block * BLOCK) as usize..].iter().take(BLOCK as usize).cloned().collect();
            table.insert(key(project, block, 0), &*NamesRecord { names }.encode_to_vec())?;
        }
        Ok(())
    }

    /// The number of each, which are all of a runner or all of reports, and distinct. A name that is new joins the test
    /// that the other kind has for it, if there is exactly one.
    pub fn number(&mut self, names: Vec<Name>) -> Vec<u32> {
        let is_of_runner = names.first().is_some_and(|name| !name.id.is_empty());
        let own: fn(&Name) -> &str = if is_of_runner { |name| &name.id } else { |name| &name.reported };
        let known: HashMap<&str, u32> = self.all.iter().map(own).zip(0..).collect();
        let mut numbers: Vec<Option<u32>> = names.iter().map(|name| known.get(own(name)).copied()).collect();

        let new: Vec<usize> = (0..names.len()).filter(|&at| numbers[at].is_none()).collect();
        let others: Vec<u32> =
            (0..).zip(&self.all).filter(|(_, name)| own(name).is_empty()).map(|(at, _)| at).collect();
        if !new.is_empty() && !others.is_empty() {
            let new_names = new.iter().map(|&at| &names[at]).collect::<Vec<_>>();
            let other_names = others.iter().map(|&at| &self.all[at as usize]).collect::<Vec<_>>();
            let (of_runner, of_reports) =
                if is_of_runner { (new_names, other_names) } else { (other_names, new_names) };
            let ids: Vec<&str> = of_runner.iter().map(|name| &*name.id).collect();
            for (id, reported) in pairs(&ids, &of_reports.iter().map(|name| name.as_reported()).collect::<Vec<_>>()) {
                let (name, other) = if is_of_runner { (id, reported) } else { (reported, id) };
                numbers[new[name]] = Some(others[other]);
            }
        }
        let mut take = |(name, number): (Name, Option<u32>)| {
            let number = number.unwrap_or(self.all.len() as u32);
            match self.all.get_mut(number as usize) {
                Some(known) if !own(known).is_empty() => return number,
                Some(known) if is_of_runner => known.id = name.id,
                Some(known) => (known.reported, known.file) = (name.reported, name.file),
                None => self.all.push(name),
            }
            self.changed_blocks.insert(number / BLOCK);
            number
        };
        names.into_iter().zip(numbers).map(&mut take).collect()
    }

    /// The tests that a user's words name, by the first way of reading them that names any.
    pub fn find(&self, pattern: &str) -> Vec<u32> {
        let numbers = |found: Vec<usize>| found.into_iter().map(|at| at as u32).collect::<Vec<_>>();
        let with = |is_it: &dyn Fn(&Name) -> bool| {
            (0..).zip(&self.all).filter(|(_, name)| is_it(name)).map(|(at, _)| at).collect()
        };
        let like = |pattern: &str| numbers(matching(self.all.iter().map(Name::shown), pattern));
        let reported = || self.all.iter().map(Name::as_reported).collect::<Vec<_>>();
        let ways: [&dyn Fn() -> Vec<u32>; 5] = [
            &|| with(&|name| name.id == pattern || name.reported == pattern),
            &|| like(pattern),
            &|| with(&|name| name.shown().strip_suffix(pattern).is_some_and(|start| start.ends_with([':', '.', '#']))),
            &|| with(&|name| name.id.contains(pattern) || name.reported.contains(pattern)),
            // A runner's id, for a test that only reports have named.
            &|| numbers(pairs(&[pattern], &reported()).into_iter().map(|(_, at)| at).collect()),
        ];
        ways.into_iter()
            .filter(|_| !pattern.is_empty())
            .map(|way| way())
            .find(|found| !found.is_empty())
            .unwrap_or_default()
    }
}
