//! The provoked runs of a job that has not asked for any. Each goes only to the tests that its condition can reach.

use std::collections::{BTreeSet, HashMap};

use flakesift_core::{
    delay::Delay,
    policy::Limits,
    provocation::Provocation::{
        self, Delays, EarlyTimers, LeapDay, Midnight, MonthEnd, NewYear, RandomSeed, Second, Starved, Twice, Unordered,
    },
    random::{Generator, Stream},
    report::{Cause, counted},
    run::{Parallelism, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    check::Check,
    delays,
    passes::{Pass, Survey, follow, forks, is_candidate, is_checked_alone, try_their_seeds, worth_checking},
};
use crate::{
    evidence::run::Occurrence,
    experiments::toolkit::{conclusion::is_among, findings::JobEvent, handle::Handle, view::View},
};

/// Of what the rest of the job has cost.
const SHARE: f64 = 0.25;
/// Of all slots together.
const LEAST_SECONDS: f64 = 10.0;
/// Of one test each. A job at the usual confidence has more than four times as many.
const FEWEST_RUNS: f64 = 16.0;
/// The conditions of each wave with their passes. Those that need only one go first, so that they always get it.
const WAVES: [&[(Provocation, u32)]; 4] = [
    &[(Twice, 1), (Second, 1), (EarlyTimers, 1), (Delays, FIRST_DELAYS as u32), (Unordered, 2), (RandomSeed, 4)],
    &[(Delays, 12), (Midnight, 1), (MonthEnd, 1), (LeapDay, 1), (NewYear, 1), (RandomSeed, 32)],
    &[(Delays, 60), (RandomSeed, 400)],
    &[(Delays, 200)],
];
/// These are always long, since a deadline is broken by nearly any place, but only by enough delay.
const FIRST_DELAYS: usize = 6;
/// A search, a comparison and the trials of the printed command.
const RUNS_OF_A_LEAD: f64 = 25.0;
/// So many leads of each condition are followed even when the time is up.
const FEWEST_LEADS: usize = 4;
/// And so many that share their runs.
const MOST_SHARED: usize = 20;
/// Of a pass that is cut to fit the time.
const SMALLEST_SHARE: f64 = 0.1;

struct Provoking<'a> {
    handle: &'a Handle,
    tests: Vec<TestIx>,
    survey: Survey,
    /// For passes, and as much again for the checks of their leads. A suite without findings needs none of those.
    seconds_left: f64,
    checking_seconds_left: f64,
    /// Those that are yet to be tried, with the next one last.
    delays: Vec<Variation>,
    /// The share of a pass's tests that are late in it.
    late_share: f64,
    followed: HashMap<Provocation, usize>,
    unfollowed: BTreeSet<TestIx>,
}

struct Planned {
    variation: Variation,
    tests: Vec<TestIx>,
    /// Without its delays.
    seconds: f64,
}

/// The rounds go first, since they show what the job costs and which tests are healthy. A limit goes to all that the
/// verdicts need, unless half of a budget has shown that it will not reach them.
fn may_begin(view: &View) -> bool {
    let (job, Limits { max_runs, budget }) = (view.job, view.job.policy.limits);
    let mut undecided = job.targets.iter().copied().filter(|&test| view.needs_rounds(test)).peekable();
    if undecided.peek().is_none() {
        return (max_runs.is_none() && budget.is_none()) || !view.native.is_pending(job);
    }
    let lacks_most = |test: TestIx| {
        let wanted = job.share(job.passes_wanted(test)).saturating_sub(job.carried_passes(test));
        !view.has_failed(test) && 3 * view.ledger[test].counts().scored().passed < wanted
    };
    budget.is_some_and(|budget| 2.0 * view.spending.wall_seconds() >= budget.as_secs_f64()) && undecided.any(lacks_most)
}

pub(super) async fn provoke(handle: &Handle) {
    let job = &handle.job;
    handle.until(|view| view.setup.filter(|_| may_begin(view))).await;
    let is_due = |&test: &TestIx| {
        let has_failed_elsewhere =
            !job.known_failures(test).is_empty() && job.carried.of(test).is_none_or(|own| own.is_new);
        let is_open = job.policy.deepen || job.is_unexamined(test) || has_failed_elsewhere;
        is_open && job.isolates(test) && is_candidate(&handle.view(), test, Cause::Nio)
    };
    let tests: Vec<TestIx> = job.targets.iter().copied().filter(is_due).collect();
    let budget = job.policy.limits.budget.filter(|_| job.policy.deepen).unwrap_or_default().as_secs_f64();
    let Some(&first) = tests.first() else { return };
    let least = (FEWEST_RUNS * handle.view().timing.part_seconds(&job.suite, &[first], false)).max(LEAST_SECONDS);
    // With the end of a budget in sight, more passes would leave no time to check what they show.
    let least = if job.targets.iter().any(|&test| handle.view().needs_rounds(test)) { 0.0 } else { least };
    let allowed = (SHARE * handle.view().spending.unprovoked_seconds().max(budget)).max(least);
    let survey = Survey::of(handle, &tests).await;
    let (seconds_left, late_share) = (allowed - survey.seconds, if survey.is_known() { 1.0 } else { 0.3 });
    let is_mostly_waiting = |variation: &Variation| {
        let reached = Vec::from_iter(tests.iter().copied().filter(|&test| survey.may_reach(variation, test)));
        waiting_seconds(variation) * reached.len() as f64
            > handle.view().timing.part_seconds(&job.suite, &reached, false)
    };
    let mut delays = short_ones_first(&survey.delays(&tests), |own| survey.is_known() && is_mostly_waiting(own));
    delays.reverse();
    let (followed, unfollowed) = Default::default();
    let mut own = Provoking {
        handle,
        checking_seconds_left: allowed,
        tests,
        survey,
        seconds_left,
        delays,
        late_share,
        followed,
        unfollowed,
    };
    for wave in WAVES {
        own.make(wave).await;
    }
    try_load(handle, &own.tests).await;
    own.unfollowed.retain(|&test| handle.view().findings.of(test).triggers.is_empty());
    if !own.unfollowed.is_empty() {
        let tests = counted(own.unfollowed.len(), "more test");
        handle.tell(JobEvent::Note(format!(
            "{tests} failed in a provoked run, with no time left to check why. --provoke does."
        )));
    }
}

/// For each test that it reaches.
fn waiting_seconds(variation: &Variation) -> f64 {
    variation.delay().map_or(0.0, |own| f64::from(own.millis) / 1e3)
}

fn with_least_delay(delay: &Delay) -> Variation {
    Variation::Delayed(Delay { millis: delays::STEPS_MILLIS[0], ..delay.clone() })
}

/// A race between two threads needs the very place, and hardly any delay. So where that saves most of a pass's time,
/// a place gets the least delay, and the long one only after all others.
fn short_ones_first(all: &[Variation], is_mostly_waiting: impl Fn(&Variation) -> bool) -> Vec<Variation> {
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for (at, variation) in all.iter().enumerate() {
        let short = variation.delay().filter(|_| at >= FIRST_DELAYS && is_mostly_waiting(variation));
        first.push(short.map_or_else(|| variation.clone(), with_least_delay));
        last.extend(short.map(|_| variation.clone()));
    }
    [first, last].concat()
}

/// A test that our own parallel runs have made fail may do so on any busy machine, unless it only needed a port.
async fn try_load(handle: &Handle, tests: &[TestIx]) {
    let is_suspect = |&test: &TestIx| {
        let view = handle.view();
        view.ledger[test].solo_only
            && view.ledger[test].parallel_failures() > 0
            && is_candidate(&view, test, Cause::Timing)
    };
    if handle.suite().abilities().provocations.contains(Starved) {
        Check::of(handle, Starved)
            .screen_and_compare(tests.iter().copied().filter(is_suspect).take(MOST_SHARED).collect())
            .await;
    }
}

/// Of several that a delay has made fail, those are also given that the least one does, so that they can go first.
async fn leads_of(handle: &Handle, variation: &Variation, pass: &Pass) -> Vec<Occurrence> {
    let Some(cause) = variation.provocation().map(Provocation::cause) else { return Vec::new() };
    let leads = pass.leads(handle, cause);
    let Some(least) = variation.delay().map(with_least_delay).filter(|_| !leads.is_empty()) else { return leads };
    // There are so many short passes that a failure by chance would take the check that the right place needs.
    let counted_once = if least == *variation { Vec::new() } else { leads.clone() };
    let again = Pass::over(handle, &Vec::from_iter(leads.iter().map(Occurrence::test)), least, Parallelism::Any).await;
    [again.leads(handle, cause), counted_once].concat()
}

impl Provoking<'_> {
    fn is_worthwhile(&self, provocation: Provocation) -> bool {
        // The rounds draw seeds too, so more of those pay only for the few tests that are known to use them.
        let is_cheap = provocation != RandomSeed || self.survey.is_known();
        let is_done = provocation == Twice && self.handle.job.policy.twice;
        is_cheap && !is_done && self.handle.suite().abilities().provocations.contains(provocation)
    }

    /// The passes that fit into `seconds`, which they are taken from. One that does not fit gets a stretch of its tests.
    fn plan(&mut self, provocation: Provocation, passes: u32, seconds: &mut f64) -> Vec<Planned> {
        let (handle, forks) = (self.handle, forks(self.handle, provocation));
        let view = handle.view();
        let mut planned = Vec::new();
        for _ in 0..passes {
            let next = if provocation == Delays {
                self.delays.last().cloned()
            } else {
                Some(Variation::Provoked(provocation))
            };
            let Some(variation) = next else { break };
            let is_open = |&test: &TestIx| {
                self.survey.may_reach(&variation, test) && is_candidate(&view, test, provocation.cause())
            };
            let all: Vec<TestIx> = self.tests.iter().copied().filter(is_open).collect();
            if all.is_empty() {
                self.delays.pop_if(|_| provocation == Delays);
                continue;
            }
            let waiting = self.late_share * waiting_seconds(&variation);
            let plain = |tests: &[TestIx]| {
                let again = if provocation == Twice {
                    tests.iter().map(|&test| view.timing.seconds_of(test)).sum()
                } else {
                    0.0
                };
                view.timing.part_seconds(handle.suite(), tests, forks) + again
            };
            let cost = |tests: &[TestIx]| plain(tests) + waiting * tests.len() as f64;
            let share = (*seconds / cost(&all).max(1e-3)).min(1.0);
            let length = (share * all.len() as f64) as usize;
            let start = Generator::new(handle.job.seed, Stream::ProvokedSeeds, 2, provocation as u64)
                .below(all.len() - length + 1);
            let tests = &all[start..start + length];
            if share < SMALLEST_SHARE || tests.is_empty() || cost(tests) > *seconds * (1.0 + SMALLEST_SHARE) {
                break;
            }
            *seconds -= cost(tests);
            self.delays.pop_if(|_| provocation == Delays);
            planned.push(Planned { variation, tests: tests.to_vec(), seconds: plain(tests) });
        }
        planned
    }

    async fn make(&mut self, wave: &[(Provocation, u32)]) {
        let (handle, mut seconds, mut planned) = (self.handle, self.seconds_left, Vec::new());
        let wave: Vec<_> = wave.iter().copied().filter(|(provocation, _)| self.is_worthwhile(*provocation)).collect();
        for (at, &(provocation, passes)) in wave.iter().enumerate() {
            // No condition may take all the time from those after it.
            let kept = if at + 1 < wave.len() { seconds * 0.4 } else { 0.0 };
            seconds -= kept;
            planned.push((provocation, self.plan(provocation, passes, &mut seconds)));
            seconds += kept;
        }
        let make = async |own: &Planned| Pass::over(handle, &own.tests, own.variation.clone(), Parallelism::Any).await;
        let made = join_all(planned.iter().map(|(_, all)| join_all(all.iter().map(make)))).await;
        self.seconds_left -= made.iter().flatten().map(Pass::seconds).sum::<f64>();
        let mut checks = Vec::new();
        for ((provocation, planned), passes) in planned.iter().zip(&made) {
            self.learn(planned, passes);
            let leads = join_all(planned.iter().zip(passes).map(|(own, pass)| leads_of(handle, &own.variation, pass)))
                .await
                .concat();
            checks.push((*provocation, self.affordable(*provocation, worth_checking(handle, *provocation, leads))));
        }
        // The conditions of one cause take turns, as the first may settle the others' leads.
        let check = async |of_a_cause: &[(Provocation, Vec<Occurrence>)]| {
            for (provocation, leads) in of_a_cause {
                follow(handle, *provocation, leads.clone()).await;
                try_their_seeds(handle, *provocation, leads.clone()).await;
            }
        };
        join_all(checks.chunk_by(|a, b| a.0.cause() == b.0.cause()).map(check)).await;
    }

    fn learn(&mut self, planned: &[Planned], passes: &[Pass]) {
        let offered: f64 = planned.iter().map(|own| own.tests.len() as f64 * waiting_seconds(&own.variation)).sum();
        let waited: f64 = planned.iter().zip(passes).map(|(own, pass)| pass.seconds() - own.seconds).sum();
        if offered > 0.0 {
            self.late_share = (waited / offered).clamp(0.05, 1.0);
        }
    }

    /// A failure that the history has comes first, and then what took the least delay.
    fn affordable(&mut self, provocation: Provocation, mut leads: Vec<Occurrence>) -> Vec<Occurrence> {
        let (job, view) = (&self.handle.job, self.handle.view());
        let is_real = |lead: &Occurrence| {
            lead.run.failure_of(lead.test()).is_some_and(|own| is_among(own, job.known_failures(lead.test())))
        };
        let millis =
            |lead: &Occurrence| lead.run.spec.variation.as_ref().and_then(Variation::delay).map(|own| own.millis);
        leads.sort_by_key(|lead| (!is_real(lead), millis(lead)));
        let mut taken = Vec::new();
        for lead in leads {
            let (test, followed) = (lead.test(), self.followed.entry(provocation).or_default());
            let place = |lead: &Occurrence| delays::late_in(&lead.run, lead.test()).filter(|own| own.line().is_some());
            let is_shared = match provocation {
                Delays => place(&lead).is_some() && taken.iter().any(|other| place(other) == place(&lead)),
                _ => !is_checked_alone(provocation) && !taken.is_empty(),
            };
            let once = if is_shared {
                view.timing.seconds_of(test)
            } else {
                view.timing.part_seconds(&job.suite, &[test], false)
            };
            let is_cheap = is_shared && taken.len() < MOST_SHARED;
            if *followed < FEWEST_LEADS
                || is_cheap
                || is_real(&lead)
                || RUNS_OF_A_LEAD * once <= self.checking_seconds_left
            {
                *followed += usize::from(!is_shared);
                self.checking_seconds_left -= RUNS_OF_A_LEAD * once;
                self.unfollowed.remove(&test);
                taken.push(lead);
            } else {
                self.unfollowed.insert(test);
            }
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_place_gets_its_long_delay_last_if_waiting_is_most_of_the_cost() {
        let all = Vec::from_iter(delays::in_turn().take(FIRST_DELAYS + 3).map(Variation::Delayed));
        let planned = short_ones_first(&all, |variation| variation.delay().is_some_and(|own| own.is_of_starts));
        let later = planned[FIRST_DELAYS..].iter().filter_map(Variation::delay).map(|own| (own.number, own.millis));
        assert_eq!(planned[..FIRST_DELAYS], all[..FIRST_DELAYS]);
        assert_eq!(Vec::from_iter(later), [(4, 10), (5, 10), (2, 90), (4, 90), (5, 90)]);
    }
}
