//! Sends a driver's listing.

use std::collections::{BTreeMap, HashMap};

use super::Channel;
use crate::event::Event;

pub struct Lister<'a> {
    channel: &'a mut Channel,
    tests: u32,
    modules: HashMap<String, u32>,
    groups: HashMap<String, u32>,
    pins: BTreeMap<(u32, String), Vec<u32>>,
}

impl<'a> Lister<'a> {
    pub(super) fn new(channel: &'a mut Channel) -> Self {
        Self { channel, tests: 0, modules: HashMap::new(), groups: HashMap::new(), pins: BTreeMap::new() }
    }

    pub fn test(&mut self, module: &str, id: String) {
        self.grouped_test(module, id, &[], None);
    }

    /// `groups` are around it, outermost first. The tests of a module that have the same `pin` keep their order.
    pub fn grouped_test(&mut self, module: &str, id: String, groups: &[String], pin: Option<String>) {
        let known = self.modules.len() as u32;
        let number = *self.modules.entry(module.to_owned()).or_insert(known);
        if number == known {
            self.channel.queue(&Event::Module { name: module.to_owned() });
        }
        let number_of = |group: &String| {
            let known = self.groups.len() as u32;
            *self.groups.entry(group.clone()).or_insert(known)
        };
        self.channel.queue(&Event::Test { id, module: number, groups: groups.iter().map(number_of).collect() });
        if let Some(pin) = pin {
            self.pins.entry((number, pin)).or_default().push(self.tests);
        }
        self.tests += 1;
    }

    /// The listing has got on, and its next step may take this much longer than is usual.
    pub fn loading(&mut self, extra_seconds: u64) {
        self.channel.send(&Event::Loading { extra_seconds });
    }

    pub fn uncollected(&mut self, module: &str, message: String) {
        self.channel.queue(&Event::Uncollected { module: module.to_owned(), message });
    }

    pub fn note(&mut self, note: String) {
        self.channel.queue(&Event::Note { note });
    }

    pub fn own_timeout(&mut self, millis: u64) {
        self.channel.queue(&Event::OwnTimeout { millis });
    }

    pub fn hints(&mut self, hints: String) {
        self.channel.queue(&Event::Hints { hints });
    }
}

impl Drop for Lister<'_> {
    fn drop(&mut self) {
        for tests in std::mem::take(&mut self.pins).into_values().filter(|tests| tests.len() > 1) {
            self.channel.queue(&Event::Pin { tests, anchor: None });
        }
    }
}
