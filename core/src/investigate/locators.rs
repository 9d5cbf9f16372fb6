//! Tells why a test's locators fail, once it has its verdict.

use std::{collections::BTreeMap, rc::Rc};

use futures::future::join_all;

use super::{Conclusion, context::Step, healer, subject::Subject};
use crate::{
    locators::{
        MOST_FAILING, Snapshot,
        diagnosis::{Evidence, Patience, by_locator},
    },
    outcome::Side,
    plan::{
        finished::Run,
        lab::{Lab, State},
        needs::needs_rounds,
    },
    report::{Kind, Locators},
    run::{Company, RunRecord, RunSpec, Twist},
    suite::TestIx,
};

/// Patient runs that must agree, for a locator.
const CONFIRMATIONS: usize = 2;
const MOST_PATIENT_RUNS: u32 = 24;
const MOST_LOCATORS: usize = 8;

/// A test's snapshots.
#[derive(Clone, Default)]
pub(crate) struct Album {
    pub(super) stable: Vec<Snapshot>,
    failing: Vec<Snapshot>,
    /// From the history, which has the test flagged.
    recalled: Vec<Snapshot>,
    /// By locator.
    failures: BTreeMap<String, u32>,
}

impl Album {
    fn is_worth_examining(&self) -> bool {
        !(self.failing.is_empty() && self.recalled.is_empty())
    }

    fn add_failing(&mut self, snapshot: &Snapshot) {
        let is_new = !self.failures.contains_key(&snapshot.locator);
        if is_new && self.failures.len() == MOST_LOCATORS {
            return;
        }
        *self.failures.entry(snapshot.locator.clone()).or_default() += 1;
        if is_new || (snapshot.has_page() && self.failing.len() < MOST_FAILING) {
            self.failing.push(snapshot.clone());
        }
    }
}

/// Takes the snapshots of an ordinary run. The first that shows a failure starts its test's examination.
pub(crate) fn collect(lab: &Lab, state: &mut State, RunRecord { spec, result, .. }: &RunRecord) {
    if spec.twist.is_some() || matches!(spec.company, Company::Crowd(_)) || lab.job.policy.repeats.is_some() {
        return;
    }
    for own in result.snapshots.iter().filter(|own| lab.job.is_target(own.test)) {
        let album = state.albums.entry(own.test).or_default();
        let was_begun = album.is_worth_examining();
        let (failing, passing): (Vec<_>, Vec<_>) = own.snapshots.iter().cloned().partition(|one| one.error.is_some());
        if passing.iter().any(Snapshot::has_page) && (album.stable.is_empty() || !own.is_recalled) {
            album.stable = passing;
        }
        match own.is_recalled {
            true if !failing.is_empty() => album.recalled = failing,
            _ => failing.iter().for_each(|snapshot| album.add_failing(snapshot)),
        }
        if album.is_worth_examining() && !was_begun {
            lab.spawn(examine(lab.clone(), own.test));
        }
    }
}

/// A test, and the context in which it fails.
pub(super) struct Setting {
    pub subject: Subject,
    steps: Vec<Step>,
}

impl Setting {
    /// Nothing for a brittle test, whose failures are for lack of its set-up.
    fn of(lab: &Lab, test: TestIx) -> Option<Self> {
        let (mut subject, state) = (Subject::new(lab, test), lab.state());
        let steps = match state.cases.get(&test).and_then(|case| case.conclusion.as_ref()) {
            Some(Conclusion::OrderDependent(od)) if od.kind == Kind::Brittle => return None,
            Some(Conclusion::OrderDependent(od)) => {
                subject.base.clone_from(&od.base);
                od.steps.clone()
            }
            _ => Vec::new(),
        };
        Some(Self { subject, steps })
    }

    pub async fn runs(&self, twist: &Twist, count: u32) -> Vec<Rc<Run>> {
        let spec =
            |_| RunSpec { twist: Some(twist.clone()), ..self.subject.spec(&self.steps, self.subject.fresh_seeds()) };
        join_all((0..count).map(spec).map(|spec| self.subject.lab.run(spec))).await
    }
}

/// What the runs with longer waits have met.
#[derive(Default)]
struct Waited {
    passing: Vec<Snapshot>,
    failing: Vec<Snapshot>,
}

impl Waited {
    /// With the number of runs that show it.
    fn patience(&self, failed: &[&Snapshot]) -> (Patience, usize) {
        let gave_up = failed.iter().map(|snapshot| snapshot.waited_millis).min().unwrap_or(0);
        let is_own = |snapshot: &&Snapshot| snapshot.locator == failed[0].locator;
        let late = self.passing.iter().filter(is_own).filter(|own| own.was_awaited && own.waited_millis > gave_up);
        match (self.failing.iter().filter(is_own).count(), late.count()) {
            (0, 0) => (Patience::Untried, 0),
            (failures, late) if late > failures => (Patience::Helps, late),
            (failures, _) => (Patience::DoesNotHelp, failures),
        }
    }

    /// A run that passes also becomes the album's stable one.
    async fn gather(setting: &Setting, album: &mut Album) -> Self {
        let (seen, mut waited) = (setting.subject.seen(), Self::default());
        let most = (4.0 / seen.share(Side::Fail).min(0.5)).min(MOST_PATIENT_RUNS.into()) as u32;
        let mut lacks_a_pass = seen.passed > 0 && album.stable.is_empty();
        for _ in 0..most.div_ceil(2) {
            let is_open = |failed: &Vec<&Snapshot>| waited.patience(failed).1 < CONFIRMATIONS;
            if !lacks_a_pass && !by_locator(&album.failing).iter().any(is_open) {
                break;
            }
            for run in setting.runs(&Twist::Patient, 2).await {
                let own = run.snapshots_of(setting.subject.test);
                if own.iter().any(|snapshot| snapshot.error.is_none() && snapshot.has_page()) {
                    (album.stable, lacks_a_pass) = (own.to_vec(), false);
                }
                for snapshot in own {
                    if snapshot.error.is_some() { &mut waited.failing } else { &mut waited.passing }
                        .push(snapshot.clone());
                }
            }
        }
        waited
    }
}

async fn examine(lab: Lab, test: TestIx) {
    let is_judged = |state: &State| {
        let is_open = state.notable.contains(&test) || state.cases.get(&test).is_some_and(|case| case.is_open());
        state.setting.is_some() && !is_open && !needs_rounds(&lab.job, state, test)
    };
    let mut album = lab.until(|state| state.albums.get(&test).filter(|_| is_judged(state)).cloned()).await;
    let Some(setting) = Setting::of(&lab, test) else { return };
    let seen = setting.subject.seen();
    let waited = if seen.failed > 0 && !album.failing.is_empty() {
        Waited::gather(&setting, &mut album).await
    } else {
        // Any failure here was set aside.
        (album.failing, album.failures) = (std::mem::take(&mut album.recalled), BTreeMap::new());
        Waited::default()
    };
    let diagnose = |failed: &Vec<&Snapshot>| {
        // A test that runs out of time leaves no snapshot of the end of its wait, and a patient one does.
        let patient: Vec<_> =
            waited.failing.iter().filter(|own| own.locator == failed[0].locator && own.has_page()).collect();
        let failing = if patient.is_empty() { failed.clone() } else { patient };
        let evidence = Evidence {
            stable: &album.stable,
            failing: &failing,
            patience: waited.patience(failed).0,
            still_passes: seen.passed > 0,
        };
        let mut diagnosis = evidence.diagnose()?;
        diagnosis.finding.failures = album.failures.get(&failed[0].locator).copied().unwrap_or(failed.len() as u32);
        Some(diagnosis)
    };
    let diagnoses: Vec<_> = by_locator(&album.failing).iter().filter_map(diagnose).collect();
    let found = Locators::new(diagnoses.iter().map(|diagnosis| diagnosis.finding.clone()).collect());
    let heals = found.unstable && lab.job.policy.heal != Some(false);
    lab.state_mut().case(test).locators = Some(found).filter(|found| !found.findings.is_empty());
    if heals {
        healer::heal(&setting, &album, diagnoses).await;
    }
}
