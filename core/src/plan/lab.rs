//! Where experiments run.
//!
//! An experiment is an `async fn` that asks for runs and awaits them, so a search reads as the algorithm that it is.
//! No runtime or clock is involved: the planner polls experiments only when it is given a record. The same records
//! in the same order therefore always rebuild the same state, which is how a job resumes.

use std::{
    cell::{Ref, RefCell, RefMut},
    collections::{HashMap, HashSet, VecDeque},
    rc::Rc,
    task::{Poll, Waker},
};

use futures::{channel::oneshot, executor::LocalSpawner, task::LocalSpawnExt};

use super::{
    Finding, Placement,
    draws::Draws,
    finished::{Run, Sighting},
    ledger::{History, Ledger},
    timing::Timing,
};
use crate::{
    investigate::{Album, Board, Case},
    order::Order,
    outcome::{Failure, Mode},
    policy::Policy,
    random::{Generator, Seeds, Stream},
    run::{Company, Exception, Isolation, Launch, Load, Purpose, RunSpec, StoppedWrite},
    select::Question,
    suite::{Anchor, Suite, TestIx},
};

/// What a job never changes.
pub(crate) struct Job {
    pub suite: Suite,
    /// With the bystanders.
    pub targets: Vec<TestIx>,
    pub has_bystanders: bool,
    pub given_order: Vec<TestIx>,
    /// The targets, with those that are predicted to be flaky first. Empty without a prediction.
    pub by_risk: Vec<TestIx>,
    pub policy: Policy,
    pub passes_needed: u32,
    pub seed: u64,
    pub draws: Draws,
}

impl Job {
    pub fn tests(&self, order: &Order) -> Vec<TestIx> {
        self.draws.tests(order, &self.suite, self.seed)
    }

    pub fn is_target(&self, test: TestIx) -> bool {
        self.targets.binary_search(&test).is_ok()
    }

    /// A part of a round would lack the tests that are declared to come first, or that a test declared last relies on.
    pub fn has_divisible_rounds(&self) -> bool {
        self.policy.allows(Mode::Shuffled) && self.suite.pins().iter().all(|pin| pin.anchor == Anchor::Anywhere)
    }

    pub fn has_rounds(&self) -> bool {
        self.policy.allows(Mode::Original) || self.policy.allows(Mode::Shuffled)
    }
}

/// How runs are made, once the baseline has decided.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub isolation: Isolation,
    /// Each target gets a run alone, not only those that have failed.
    pub isolates_all: bool,
}

pub(crate) struct State {
    pub ledger: Ledger,
    pub timing: Timing,
    pub setting: Option<Setting>,
    pub board: Board,
    pub cases: HashMap<TestIx, Case>,
    pub albums: HashMap<TestIx, Album>,
    pub notes: Vec<String>,
    /// The first of the job.
    pub stopped_write: Option<StoppedWrite>,
    pub findings: Vec<Finding>,
    /// Tests with news that an investigation may need to hear of.
    pub notable: Vec<TestIx>,
    /// Breakdowns of the framework that have not been looked into.
    pub disputes: Vec<(Sighting, Failure)>,
    /// The messages of baseline runs, held until the baseline decides which of them count.
    pub held: HashMap<u64, Vec<Exception>>,
    /// What the tests need from rounds may have changed.
    pub needs_changed: bool,
    /// For the requests that have one.
    pub placements: HashMap<RunSpec, Placement>,
    /// Rising.
    bystanders: Vec<TestIx>,
    requests: HashMap<RunSpec, Vec<oneshot::Sender<Rc<Run>>>>,
    queue: VecDeque<RunSpec>,
    /// These take turns with the rounds, where other requests go ahead of them.
    hunts: VecDeque<RunSpec>,
    watchers: Vec<Waker>,
    yielded: Vec<oneshot::Sender<()>>,
}

impl State {
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.findings.push(Finding::Note(note.clone()));
            self.notes.push(note);
        }
    }

    /// Makes a run part of the evidence.
    pub fn enter(&mut self, run: &Rc<Run>, exceptions: &[Exception], suite: &Suite) {
        self.notable.extend(self.ledger.add(run, exceptions, suite));
        if let Some(exception) = exceptions.iter().find(|exception| run.disputed == Some(exception.position as usize)) {
            let sighting = Sighting { run: run.clone(), position: exception.position as usize };
            self.disputes.push((sighting, exception.failure.clone()));
        }
    }

    pub fn case(&mut self, test: TestIx) -> &mut Case {
        self.cases.entry(test).or_default()
    }

    pub fn is_concluded(&self, test: TestIx) -> bool {
        self.cases.get(&test).is_some_and(|case| case.conclusion.is_some())
    }

    /// A bystander is judged only once it has failed.
    pub fn only_watches(&self, test: TestIx) -> bool {
        self.bystanders.binary_search(&test).is_ok() && !self.ledger[test].has_failed()
    }

    pub fn isolation(&self) -> Isolation {
        self.setting.map(|setting| setting.isolation).unwrap_or_default()
    }

    pub fn company(&self, test: TestIx) -> Company {
        if self.ledger[test].apart { Company::Solo } else { Company::Any }
    }

    /// Asks for a run that nothing awaits.
    pub fn request(&mut self, spec: RunSpec) -> &mut Vec<oneshot::Sender<Rc<Run>>> {
        self.requests.entry(spec).or_insert_with_key(|spec| {
            let is_hunt = matches!(spec.purpose, Purpose::Hunt { .. });
            if is_hunt { &mut self.hunts } else { &mut self.queue }.push_back(spec.clone());
            Vec::new()
        })
    }

    /// Asks for a run. The future holds no handle to this state, so the state may keep it without keeping itself alive.
    pub fn ask(&mut self, spec: RunSpec) -> impl Future<Output = Rc<Run>> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.request(spec).push(sender);
        answered(receiver)
    }

    /// The oldest request, and the oldest hunt, that is neither answered nor `taken`.
    pub fn next_requests(&mut self, taken: impl Fn(&RunSpec) -> bool) -> [Option<RunSpec>; 2] {
        [&mut self.queue, &mut self.hunts].map(|queue| {
            while queue.front().is_some_and(|spec| taken(spec) || !self.requests.contains_key(spec)) {
                queue.pop_front();
            }
            queue.front().cloned()
        })
    }

    pub fn open_requests(&self) -> usize {
        self.requests.len()
    }

    pub fn answer(&mut self, run: &Rc<Run>) {
        self.placements.remove(&run.spec);
        for waiter in self.requests.remove(&run.spec).unwrap_or_default() {
            // An experiment may have lost interest.
            waiter.send(run.clone()).ok();
        }
    }

    /// Wakes every [`Lab::until`].
    pub fn announce(&mut self) {
        self.watchers.drain(..).for_each(Waker::wake);
    }

    /// Wakes every [`Lab::after_the_others`], and says whether there was one.
    pub fn resume_yielded(&mut self) -> bool {
        self.yielded.drain(..).filter_map(|waiter| waiter.send(()).ok()).count() > 0
    }
}

#[derive(Clone)]
pub(crate) struct Lab {
    pub job: Rc<Job>,
    state: Rc<RefCell<State>>,
    spawner: LocalSpawner,
}

impl Lab {
    pub fn new(question: Question, mut policy: Policy, seed: u64, spawner: LocalSpawner) -> Self {
        let Question { suite, mut targets, bystanders, order: mut given_order, riskiest, mut notes } = question;
        let by_risk = by_risk(riskiest, &targets);
        let has_bystanders = !bystanders.is_empty();
        targets.extend(&bystanders);
        targets.sort_unstable();
        if policy.only_measures {
            policy.modes = vec![Mode::Original];
        } else if policy.repeats.is_some() {
            (policy.provoke, policy.twice, policy.no_leaks) = (false, false, true);
            (policy.modes, given_order) = (vec![Mode::Original], Vec::new());
        } else if suite.has_fixed_order() {
            (policy.modes, given_order) = (vec![Mode::Original], Vec::new());
            notes.push("Order dependence was not examined, because the suite can only be run as a whole.".into());
        }
        let state = State {
            ledger: Ledger::new(suite.len()),
            timing: Timing::new(suite.len()),
            setting: None,
            board: Board::default(),
            cases: HashMap::new(),
            albums: HashMap::new(),
            stopped_write: None,
            findings: notes.iter().cloned().map(Finding::Note).collect(),
            notes,
            notable: Vec::new(),
            disputes: Vec::new(),
            held: HashMap::new(),
            needs_changed: true,
            placements: HashMap::new(),
            bystanders,
            requests: HashMap::new(),
            queue: VecDeque::new(),
            hunts: VecDeque::new(),
            watchers: Vec::new(),
            yielded: Vec::new(),
        };
        let job = Job {
            suite,
            targets,
            has_bystanders,
            given_order,
            by_risk,
            passes_needed: policy.passes_needed(),
            policy,
            seed,
            draws: Draws::default(),
        };
        Self { job: Rc::new(job), state: Rc::new(RefCell::new(state)), spawner }
    }

    pub fn suite(&self) -> &Suite {
        &self.job.suite
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub fn state_mut(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Changes something that experiments or the schedule may be waiting on.
    pub fn publish<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state_mut();
        state.needs_changed = true;
        state.announce();
        change(&mut state)
    }

    pub fn spawn(&self, experiment: impl Future<Output = ()> + 'static) {
        // This fails only while the planner is being dropped.
        self.spawner.spawn_local(experiment).ok();
    }

    pub async fn run(&self, spec: RunSpec) -> Rc<Run> {
        let answer = self.state_mut().ask(spec);
        answer.await
    }

    pub async fn run_placed(&self, spec: RunSpec, placement: Placement) -> Rc<Run> {
        self.state_mut().placements.insert(spec.clone(), placement);
        self.run(spec).await
    }

    /// Waits until `check` gives a value. It is tried again after each announcement.
    pub async fn until<T>(&self, mut check: impl FnMut(&State) -> Option<T>) -> T {
        std::future::poll_fn(|context| {
            let found = check(&self.state());
            found.map_or_else(
                || {
                    self.state_mut().watchers.push(context.waker().clone());
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }

    /// Waits until every other experiment has done all that it can without a new record.
    pub async fn after_the_others(&self) {
        let (sender, receiver) = oneshot::channel();
        self.state_mut().yielded.push(sender);
        answered(receiver).await;
    }

    /// An isolated run of `test`: with its pin, and with the tests declared before it if it has shown a need for them.
    pub fn alone_spec(&self, state: &State, test: TestIx, later: u32) -> RunSpec {
        let unit = self.suite().unit_of(&test);
        let (test, needs_declared) = (unit[0], unit.iter().any(|&member| state.ledger[member].needs_declared));
        let serial = state.ledger[test].alone_serial + later;
        let mut tests = if needs_declared { self.suite().declared_before(test) } else { Vec::new() };
        tests.extend(unit);
        let any = |holds: fn(&History) -> bool| unit.iter().any(|&member| holds(&state.ledger[member]));
        let is_apart = any(|history| history.apart);
        let is_first_and_healthy = serial == 0 && !is_apart && !any(History::has_failed);
        let forks = is_first_and_healthy && self.job.policy.allows(Mode::Isolated) && self.can_fork(state);
        // The fresh process that checks a fork's failure gets the same seeds, so that it is the same sample.
        let repeats_fork = serial == 1 && any(|history| history.failed_in_fork);
        let seeds =
            |serial: u32| Generator::new(self.job.seed, Stream::IsolatedSeeds, test.0.into(), serial.into()).seeds();
        RunSpec {
            mode: if self.job.policy.allows(Mode::Isolated) { Mode::Isolated } else { Mode::Probe },
            purpose: Purpose::Alone { test, serial },
            order: Order::Listed(tests),
            load: Load::OWN,
            seeds: if forks || repeats_fork { self.fork_seeds(seeds(0)) } else { seeds(serial) },
            launch: if forks { Launch::Forked } else { Launch::Fresh },
            company: if is_apart { Company::Solo } else { Company::Any },
            isolation: state.isolation(),
            twist: None,
        }
    }

    pub fn can_fork(&self, state: &State) -> bool {
        self.suite().abilities().forks && state.isolation().overlay
    }

    /// All of a job's forks have one hash seed, so that one parent can serve them.
    pub fn fork_seeds(&self, fresh: Seeds) -> Seeds {
        Seeds { hash: Generator::new(self.job.seed, Stream::ForkSeeds, 0, 0).seeds().hash, ..fresh }
    }
}

fn by_risk(riskiest: Vec<TestIx>, targets: &[TestIx]) -> Vec<TestIx> {
    if riskiest.is_empty() {
        return riskiest;
    }
    let mut left: HashSet<TestIx> = targets.iter().copied().collect();
    riskiest.into_iter().chain(targets.iter().copied()).filter(|test| left.remove(test)).collect()
}

/// A sender is dropped only with the planner, and then nothing is polled again.
pub(crate) async fn answered<T>(receiver: oneshot::Receiver<T>) -> T {
    match receiver.await {
        Ok(value) => value,
        Err(oneshot::Canceled) => std::future::pending().await,
    }
}
