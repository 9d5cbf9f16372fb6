//! What a job has spent, and what went wrong in it outside any test.

use std::collections::{BTreeMap, HashSet};

use flakesift_core::{
    outcome::{Mode, Status},
    report::{Cost, counted},
    run::{IncidentKind, Launch, Load, Purpose, RunRecord, Variation},
};

/// Rounds in a row without a single outcome, after which the job gives up.
const BARREN_ROUNDS: u32 = 3;
const KEPT_INCIDENTS: usize = 50;
const PROVOKED_SHARE: f64 = 0.9;

#[derive(Default)]
pub(crate) struct Spending {
    records: u64,
    runs_by_mode: BTreeMap<Mode, u64>,
    forked_runs: u64,
    provoked_runs: u64,
    provoked_seconds: f64,
    probe_seconds: f64,
    test_executions: u64,
    rounds: HashSet<Purpose>,
    wall_seconds: f64,
    process_seconds: f64,
    barren_rounds: u32,
    last_early_end: String,
    /// By kind and subject: the first message, and the number of runs.
    incidents: BTreeMap<(IncidentKind, String), (String, u32)>,
}

impl Spending {
    /// Says whether the record continues a round that an earlier one began.
    pub fn add(&mut self, record: &RunRecord) -> bool {
        let RunRecord { spec, result, .. } = record;
        let processes = u64::from(spec.parallelism.processes());
        let absent = result.non_passes.iter().filter(|non_pass| non_pass.status == Status::NotRun).count() as u64;
        self.records += 1;
        *self.runs_by_mode.entry(spec.mode).or_default() += processes;
        self.forked_runs += u64::from(result.forked);
        self.test_executions += (u64::from(result.reached) - absent) * processes;
        self.test_executions =
            self.test_executions.saturating_add(result.native.as_ref().map_or(0, |native| native.repeats));
        self.wall_seconds = self.wall_seconds.max(record.finished_at.as_secs_f64());
        self.process_seconds += result.wall.as_secs_f64();
        self.probe_seconds += if spec.mode == Mode::Probe { result.wall.as_secs_f64() } else { 0.0 };
        if spec.provocation().is_some() {
            self.provoked_runs += processes;
            self.provoked_seconds += result.wall.as_secs_f64();
        }
        // A plain command that does not work is simply not offered, and a fork or a variation may cause its own incidents.
        let is_usual =
            !result.forked && !matches!(spec.launch, Launch::Plain { .. } | Launch::Native) && spec.variation.is_none();
        for incident in result.incidents.iter().filter(|_| is_usual || spec.variation == Some(Variation::Measured)) {
            if incident.kind == IncidentKind::EndedEarly {
                self.last_early_end.clone_from(&incident.message);
            }
            // A module that will not load by itself is no fault of the suite. Its tests' notes tell of that.
            // Nor is a check that only a whole run can satisfy.
            let expected = match incident.kind {
                IncidentKind::Collection => spec.load != Load::Suite,
                IncidentKind::ExitStatus => !matches!(spec.mode, Mode::Original | Mode::Shuffled),
                _ => false,
            };
            let key = (incident.kind, incident.subject.clone());
            if !expected && (self.incidents.len() < KEPT_INCIDENTS || self.incidents.contains_key(&key)) {
                self.incidents.entry(key).or_insert_with(|| (incident.message.clone(), 0)).1 += 1;
            }
        }
        if !matches!(spec.mode, Mode::Original | Mode::Shuffled) || matches!(spec.purpose, Purpose::Focus { .. }) {
            return false;
        }
        self.barren_rounds = if result.reached == 0 { self.barren_rounds + 1 } else { 0 };
        !self.rounds.insert(spec.purpose)
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn runs(&self) -> u64 {
        self.runs_by_mode.values().sum()
    }

    pub fn wall_seconds(&self) -> f64 {
        self.wall_seconds
    }

    pub fn process_seconds(&self) -> f64 {
        self.process_seconds
    }

    /// On one slot.
    pub fn unprovoked_seconds(&self) -> f64 {
        self.process_seconds - self.provoked_seconds
    }

    /// Their number, and their seconds on one slot.
    pub fn probes(&self) -> (u64, f64) {
        (self.runs_by_mode.get(&Mode::Probe).copied().unwrap_or(0), self.probe_seconds)
    }

    /// Provoked runs find more for their time, but verdicts must go on too, in case a limit ends the job.
    pub fn has_room_to_provoke(&self) -> bool {
        self.provoked_seconds <= PROVOKED_SHARE * self.process_seconds
    }

    pub fn rounds(&self) -> u32 {
        self.rounds.len() as u32
    }

    pub fn stalled(&self) -> Option<String> {
        (self.barren_rounds >= BARREN_ROUNDS)
            .then(|| format!("{BARREN_ROUNDS} rounds in a row ended before their first test: {}", self.last_early_end))
    }

    pub fn cost(&self) -> Cost {
        Cost {
            runs: self.runs(),
            test_executions: self.test_executions,
            wall_seconds: self.wall_seconds,
            rounds: self.rounds(),
            runs_by_mode: self.runs_by_mode.clone(),
            forked_runs: self.forked_runs,
            provoked_runs: self.provoked_runs,
            ..Cost::default()
        }
    }

    /// A sentence for each incident, unless the report tells of its subject elsewhere.
    pub fn notes(&self, known: impl Fn(IncidentKind, &str) -> bool) -> impl Iterator<Item = String> {
        self.incidents.iter().filter_map(move |((kind, subject), (message, runs))| {
            let runs = counted(*runs, "run");
            match kind {
                _ if known(*kind, subject) => None,
                IncidentKind::Collection => Some(format!("{subject} could not be collected in {runs}: {message}")),
                IncidentKind::SharedTeardown => Some(format!(
                    "The teardown of {subject} failed in {runs}. Tests share it, so none is blamed: {message}"
                )),
                IncidentKind::OutsideTests => {
                    Some(format!("{subject} failed outside any test in {runs}, so none is blamed: {message}"))
                }
                IncidentKind::ExitStatus => {
                    Some(format!("The test process failed with every test green in {runs}: {message}"))
                }
                IncidentKind::EndedEarly => {
                    Some(format!("The test process ended outside any test in {runs}: {message}"))
                }
            }
        })
    }
}
