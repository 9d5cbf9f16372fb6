//! The conditions that make rare failures likelier. A worker knows how to bring each about.

use serde::{Deserialize, Serialize};

use crate::{delay::Use, report::Cause};

/// Stored runs and replay files have their names, so a name never gets another meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provocation {
    Delays,
    LateThreads,
    Paused,
    Starved,
    Switching,
    Second,
    EarlyTimers,
    Midnight,
    MidnightInSetup,
    MonthEnd,
    LeapDay,
    NewYear,
    DstEve,
    RepeatedHour,
    ZoneEast,
    ZoneWest,
    ZoneUtc,
    Ascii,
    Turkish,
    Offline,
    RandomSeed,
    HashSeed,
    Unordered,
    Twice,
}

impl Provocation {
    pub const ALL: [Self; 24] = [
        Self::Delays,
        Self::LateThreads,
        Self::Paused,
        Self::Starved,
        Self::Switching,
        Self::Second,
        Self::EarlyTimers,
        Self::Midnight,
        Self::MidnightInSetup,
        Self::MonthEnd,
        Self::LeapDay,
        Self::NewYear,
        Self::DstEve,
        Self::RepeatedHour,
        Self::ZoneEast,
        Self::ZoneWest,
        Self::ZoneUtc,
        Self::Ascii,
        Self::Turkish,
        Self::Offline,
        Self::RandomSeed,
        Self::HashSeed,
        Self::Unordered,
        Self::Twice,
    ];

    fn facts(self) -> (Cause, &'static str) {
        match self {
            Self::Delays => (Cause::Timing, "when single threads or timers are late"),
            Self::LateThreads => (Cause::Timing, "when new threads start late"),
            Self::Paused => (Cause::Timing, "with brief pauses of the process"),
            Self::Starved => (Cause::Timing, "on one core that other work competes for"),
            Self::Switching => (Cause::Timing, "with frequent switches between threads"),
            Self::Second => (Cause::Clock, "when a second ends during the test"),
            Self::EarlyTimers => (Cause::Clock, "when the clock shows a timer to be 1 ms early"),
            Self::Midnight => (Cause::Clock, "when midnight falls during the test"),
            Self::MidnightInSetup => (Cause::Clock, "when midnight falls during its set-up"),
            Self::MonthEnd => (Cause::Clock, "at 23:30 on 31 January"),
            Self::LeapDay => (Cause::Clock, "on 29 February"),
            Self::NewYear => (Cause::Clock, "just after midnight on a Saturday, 1 January"),
            Self::DstEve => (Cause::Clock, "in the night when daylight saving time begins"),
            Self::RepeatedHour => (Cause::Clock, "in the hour that repeats when daylight saving time ends"),
            Self::ZoneEast => (Cause::Timezone, "in the time zone Pacific/Chatham"),
            Self::ZoneWest => (Cause::Timezone, "in the time zone Pacific/Pago_Pago"),
            Self::ZoneUtc => (Cause::Timezone, "in the time zone UTC"),
            Self::Ascii => (Cause::Locale, "in the C locale, which has only ASCII"),
            Self::Turkish => (Cause::Locale, "in a Turkish locale"),
            Self::Offline => (Cause::Network, "with no network, not even to this machine's servers"),
            Self::RandomSeed => (Cause::RandomSeed, "with one random seed"),
            Self::HashSeed => (Cause::HashSeed, "with one hash seed"),
            Self::Unordered => (Cause::Unordered, "with one order of maps and folder listings"),
            Self::Twice => (Cause::Nio, "when it has already run in the process"),
        }
    }

    /// As serde spells it.
    pub fn name(self) -> String {
        heck::AsKebabCase(format!("{self:?}")).to_string()
    }

    /// A brief race seldom shows while other runs keep every core busy.
    pub fn needs_idle_cores(self) -> bool {
        self == Self::Switching
    }

    pub fn cause(self) -> Cause {
        self.facts().0
    }

    /// It fits after "It fails".
    pub fn description(self) -> &'static str {
        self.facts().1
    }

    pub fn is_seed(self) -> bool {
        matches!(self, Self::RandomSeed | Self::HashSeed | Self::Unordered)
    }

    /// What a test must do for the condition to reach it, where that can be seen.
    pub fn needs(self) -> &'static [Use] {
        match (self, self.cause()) {
            (Self::Delays, _) => &[Use::Timing],
            (Self::EarlyTimers, _) => &[Use::Timing, Use::Clock],
            (_, Cause::Clock) => &[Use::Clock],
            (_, Cause::RandomSeed) => &[Use::Random],
            (_, Cause::Unordered) => &[Use::Listing],
            _ => &[],
        }
    }

    /// Whether it moves the clock to another day.
    pub fn is_date(self) -> bool {
        self.cause() == Cause::Clock && !matches!(self, Self::Second | Self::EarlyTimers)
    }

    /// Whether one run under it says as much as many.
    pub fn is_steady(self) -> bool {
        !self.is_seed() && self.cause() != Cause::Timing
    }

    /// Whether variables before the framework's own command can bring it about.
    pub fn can_be_typed(self) -> bool {
        matches!(self.cause(), Cause::Timezone | Cause::Locale)
    }

    /// About how many times longer it makes a busy test.
    pub fn slowdown(self) -> u32 {
        match self {
            Self::Paused | Self::Starved | Self::Switching => 10,
            Self::Delays | Self::Twice => 2,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provocations(u32);

impl Provocations {
    pub fn iter(self) -> impl Iterator<Item = Provocation> + Clone {
        Provocation::ALL.into_iter().filter(move |&provocation| self.contains(provocation))
    }

    pub fn contains(self, provocation: Provocation) -> bool {
        self.0 & (1 << provocation as u32) != 0
    }

    pub fn insert(&mut self, provocation: Provocation) {
        self.0 |= 1 << provocation as u32;
    }
}

impl FromIterator<Provocation> for Provocations {
    fn from_iter<I: IntoIterator<Item = Provocation>>(all: I) -> Self {
        Self(all.into_iter().fold(0, |bits, provocation| bits | (1 << provocation as u32)))
    }
}
