//! Brings a [`Provocation`] about, with what the runner and this machine allow.
//!
//! A run's variation goes in, and its variables, preloaded library and stress come out. They reach that run alone.

mod clock;

use std::{
    fs::{self},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use flakesift_core::{
    delay::Delay,
    provocation::{Provocation, Provocations},
    random::Seeds,
    run::Variation,
};
use serde::{Deserialize, Serialize};

use self::clock::Moment;
use crate::toolchain::Variables;

const PRELOADED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/conditions.so"));
const ZONES: &str = "/usr/share/zoneinfo";

pub type Settings = &'static [(&'static str, &'static str)];

/// Python would otherwise take the C locale for UTF-8.
pub const ASCII: (Provocation, Settings) = (Provocation::Ascii, &[("LC_ALL", "C"), ("PYTHONUTF8", "0")]);

/// How a runner's tests can be provoked, beyond what works for any process.
#[derive(Clone, Copy, Default)]
pub struct ConditionSupport {
    /// With their variables. Injected code also finds `FLAKESIFT_CONDITION` and `FLAKESIFT_SEED`.
    pub own: &'static [(Provocation, Settings)],
    pub preloading: Preloading,
    /// Stress would cost more during its start than during its tests.
    pub starts_slowly: bool,
}

/// What the preloaded library can do for a runner.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Preloading {
    /// Its processes go past the C library.
    Nothing,
    /// They do, and have code of ours that does the library's work.
    BuiltIn,
    #[default]
    Clock,
    /// Also the end of a day or a second, and folder listings, since the injected code says when a test begins.
    ToldOfTests,
    /// Also delays, which a JVM's injected code cannot make.
    Jvm,
    /// Also seeds and late threads, since it is Rust's harness, which gives each test a thread.
    SeesTests,
}

/// What one run gets.
#[derive(Default)]
pub struct ConditionSetup {
    /// Those that a user could type before a command.
    pub typed: Vec<(&'static str, String)>,
    internal: Vec<(&'static str, String)>,
    pub stress: Option<Stress>,
    pub is_offline: bool,
}

impl ConditionSetup {
    pub fn variables(&self) -> impl Iterator<Item = &(&'static str, String)> {
        self.typed.iter().chain(&self.internal)
    }

    /// `command` under the condition, for a shell.
    pub fn before(&self, command: String) -> String {
        let settings = self.typed.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ");
        match command.contains([';', '&', '|', '\n', '#']) {
            _ if settings.is_empty() => command,
            true if command.contains(['\n', '#']) => format!("(export {settings}; {command}\n)"),
            true => format!("(export {settings}; {command})"),
            false => format!("{settings} {command}"),
        }
    }
}

pub struct Conditions {
    pub condition_support: ConditionSupport,
    variables: Variables,
    can_go_offline: bool,
    folder: PathBuf,
    /// The value of `LD_PRELOAD`, if the library works here.
    preload: OnceLock<Option<String>>,
}

impl Conditions {
    /// Runs must be able to read `folder`.
    pub fn new(
        condition_support: ConditionSupport,
        variables: Variables,
        can_go_offline: bool,
        folder: PathBuf,
    ) -> Self {
        Self { condition_support, variables, can_go_offline, folder, preload: OnceLock::new() }
    }

    pub fn offered(&self) -> Provocations {
        let is_offered = |&one: &Provocation| self.arrange(Some(&Variation::Provoked(one)), Seeds::default()).is_some();
        Provocation::ALL.into_iter().filter(is_offered).collect()
    }

    /// Nothing if the condition cannot be had here.
    pub fn arrange(&self, variation: Option<&Variation>, seeds: Seeds) -> Option<ConditionSetup> {
        let mut made = ConditionSetup::default();
        let ConditionSupport { own, preloading, .. } = self.condition_support;
        // Only the library can look into a process that has no other code of ours.
        if matches!(
            (variation, preloading),
            (Some(Variation::Inspected { is_in_process: true, .. }), Preloading::SeesTests)
        ) {
            made.internal = self.preloaded(Vec::new())?;
        }
        let Some(provocation) = variation.and_then(Variation::provocation) else { return Some(made) };
        let is_control = matches!(variation, Some(Variation::Control(_)));
        let has_zone = |zone: &str| zone == "UTC" || Path::new(ZONES).join(zone).is_file();
        let zone = |zone: &str| has_zone(zone).then(|| vec![("TZ", zone.to_owned())]);
        match (provocation, preloading) {
            (Provocation::Paused, _) => made.stress = Some(Stress::Pauses { seed: seeds.generator }),
            (Provocation::Starved, _) => made.stress = Some(cfg!(target_os = "linux").then_some(Stress::Competition)?),
            (Provocation::ZoneEast, _) => made.typed = zone("Pacific/Chatham")?,
            (Provocation::ZoneWest, _) => made.typed = zone("Pacific/Pago_Pago")?,
            (Provocation::ZoneUtc, _) => made.typed = zone("UTC")?,
            (Provocation::Offline, _) => made.is_offline = self.can_go_offline.then_some(true)?,
            (Provocation::Midnight, Preloading::Clock) => return None,
            (Provocation::Second, _) if preloading != Preloading::Clock => {
                made.internal = self.preloaded(vec![("FLAKESIFT_CROSSING", u8::from(!is_control).to_string())])?;
            }
            (Provocation::Delays, _) => {
                let by_library = matches!(preloading, Preloading::Jvm | Preloading::SeesTests);
                let Delay { millis, place, is_of_starts, number } = variation?.delay().cloned().unwrap_or_default();
                made.internal = match preloading {
                    _ if by_library => self.preloaded(vec![("FLAKESIFT_DELAYS_THREADS", "1".into())])?,
                    _ if !own.iter().any(|(own, _)| *own == provocation) => return None,
                    // The library counts the readings of the clock for it.
                    Preloading::ToldOfTests => self.preloaded(Vec::new()).unwrap_or_default(),
                    _ => Vec::new(),
                };
                made.internal.extend([
                    ("FLAKESIFT_DELAY_MILLIS", millis.to_string()),
                    ("FLAKESIFT_DELAY_PLACE", place),
                    ("FLAKESIFT_DELAY_IS_OF_STARTS", u8::from(is_of_starts).to_string()),
                    ("FLAKESIFT_DELAY_NUMBER", number.to_string()),
                ]);
            }
            (Provocation::Unordered, _) if preloading != Preloading::Clock => {
                made.internal =
                    self.preloaded(vec![("FLAKESIFT_ORDER_SEED", (u64::from(seeds.hash) + 1).to_string())])?;
            }
            (Provocation::RandomSeed, Preloading::SeesTests) => {
                let seed = u64::from(seeds.generator) + 1;
                made.internal = self.preloaded(vec![("FLAKESIFT_RANDOM_SEED", seed.to_string())])?;
            }
            (Provocation::MidnightInSetup, _) if preloading != Preloading::ToldOfTests => return None,
            _ if Moment::of(provocation).is_some() => {
                let moment = Moment::of(provocation).filter(|moment| has_zone(moment.zone))?;
                let moment = if is_control { moment.ordinary() } else { moment };
                made.internal = self.preloaded(moment.variables())?;
            }
            (Provocation::LateThreads, Preloading::SeesTests) => {
                made.internal = self.preloaded(vec![("FLAKESIFT_LATE_THREADS", "1".into())])?;
            }
            (Provocation::HashSeed, Preloading::SeesTests) => {
                made.internal =
                    self.preloaded(vec![("FLAKESIFT_HASH_SEED", (u64::from(seeds.hash) + 1).to_string())])?;
            }
            _ => {
                let (_, settings) = own.iter().find(|(own, _)| *own == provocation)?;
                made.typed = settings.iter().map(|&(name, value)| (name, value.to_owned())).collect();
            }
        }
        made.internal
            .extend([("FLAKESIFT_CONDITION", provocation.name()), ("FLAKESIFT_SEED", seeds.generator.to_string())]);
        made.internal.extend(is_control.then(|| ("FLAKESIFT_IS_CONTROL", "1".into())));
        // What the job itself sets is part of how the project runs its tests.
        made.typed.iter().all(|(name, _)| !self.variables.is_of_job(name)).then_some(made)
    }

    fn preloaded(&self, mut settings: Vec<(&'static str, String)>) -> Option<Vec<(&'static str, String)>> {
        let preloading = self.condition_support.preloading;
        if preloading == Preloading::BuiltIn {
            return Some(settings);
        }
        let usable = preloading != Preloading::Nothing;
        let preload = self.preload.get_or_init(|| usable.then(|| self.install()).flatten()).clone()?;
        let is = |kind| u8::from(preloading == kind).to_string();
        settings.extend([
            ("LD_PRELOAD", preload),
            ("FLAKESIFT_TESTS_ARE_THREADS", is(Preloading::SeesTests)),
            ("FLAKESIFT_IS_JVM", is(Preloading::Jvm)),
        ]);
        Some(settings)
    }

    /// A folder may forbid running what is in it, so this checks that `date` is fooled.
    fn install(&self) -> Option<String> {
        let path = self.folder.join("preload.so");
        fs::write(&path, Some(PRELOADED).filter(|library| !library.is_empty())?).ok()?;
        let users = self.variables.get("LD_PRELOAD").unwrap_or_default();
        let preload = format!("{} {}", users.to_str()?, path.to_str()?).trim_start().to_owned();
        let mut date = self.variables.command("date", &self.folder);
        date.arg("+%m-%d").env("LD_PRELOAD", &preload).envs(Moment::of(Provocation::LeapDay)?.variables());
        (date.output().ok()?.stdout.trim_ascii() == b"02-29").then_some(preload)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stress {
    Pauses {
        seed: u32,
    },
    /// One core, which busy threads also want.
    Competition,
}
