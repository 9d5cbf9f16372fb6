use flakesift_core::suite::{Abilities, Anchor, Hosting, ModuleIx, Pin, Reordering, Suite, Test, TestIx};

use crate::{InvalidMessage, paired_enums, worker};

paired_enums!(encode_anchor, decode_anchor, "anchor", Anchor, worker::Anchor, {
    Anywhere => Unspecified, First => First, Last => Last,
});
paired_enums!(encode_reordering, decode_reordering, "reordering", Reordering, worker::Reordering, {
    Free => Unspecified, WithinGroups => WithinGroups, BySeed => BySeed, Fixed => Fixed,
});
paired_enums!(encode_hosting, decode_hosting, "hosting", Hosting, worker::Hosting, {
    LoadedFirst => Unspecified, InTurn => InTurn, Apart => Apart,
});

impl worker::Listing {
    pub fn suite(&self) -> Result<Suite, InvalidMessage> {
        let test = |test: &worker::Test| Test {
            id: test.id.clone(),
            module: ModuleIx(test.module),
            groups: test.groups.clone(),
        };
        let pin = |pin: &worker::Pin| {
            Ok(Pin { tests: pin.tests.iter().copied().map(TestIx).collect(), anchor: decode_anchor(pin.anchor)? })
        };
        let abilities = Abilities {
            reordering: decode_reordering(self.reordering)?,
            hosting: decode_hosting(self.hosting)?,
            unseeded: self.unseeded,
            replay_only: self.replay_only,
            overlay: self.overlay,
            private_network: self.private_network,
            forks: self.forks,
            provocations: self.provocations.iter().cloned().filter_map(crate::report::meaning).collect(),
            sees_activity: self.sees_activity,
            inspects_files: self.inspects_files,
            inspects_memory: self.inspects_memory,
            inspects_in_process: self.inspects_in_process,
            takes_snapshots: self.takes_snapshots,
            runs_natively: self.runs_natively,
            own_timeout: std::time::Duration::from_millis(self.own_timeout_millis),
        };
        let pins = self.pins.iter().map(pin).collect::<Result<_, _>>()?;
        Suite::new(self.tests.iter().map(test).collect(), self.modules.clone(), pins, abilities)
            .map_err(InvalidMessage::because)
    }

    /// Replaces the tests, modules, pins and abilities.
    #[must_use]
    pub fn with_suite(self, suite: &Suite) -> Self {
        let test =
            |test: &Test| worker::Test { id: test.id.clone(), module: test.module.0, groups: test.groups.clone() };
        let pin = |pin: &Pin| worker::Pin {
            tests: pin.tests.iter().map(|test| test.0).collect(),
            anchor: encode_anchor(pin.anchor),
        };
        let Abilities {
            reordering,
            hosting,
            unseeded,
            replay_only,
            overlay,
            private_network,
            forks,
            provocations,
            sees_activity,
            inspects_files,
            inspects_memory,
            inspects_in_process,
            takes_snapshots,
            runs_natively,
            own_timeout,
        } = suite.abilities();
        Self {
            tests: suite.tests().iter().map(test).collect(),
            modules: suite.modules().to_vec(),
            pins: suite.pins().iter().map(pin).collect(),
            reordering: encode_reordering(reordering),
            hosting: encode_hosting(hosting),
            unseeded,
            replay_only,
            overlay,
            private_network,
            forks,
            provocations: provocations.iter().map(|provocation| provocation.name()).collect(),
            sees_activity,
            inspects_files,
            inspects_memory,
            inspects_in_process,
            own_timeout_millis: crate::millis(own_timeout),
            takes_snapshots,
            runs_natively,
            ..self
        }
    }
}
