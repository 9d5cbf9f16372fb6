//! Requests for runs, and the futures that await them.
//!
//! An experiment is an `async fn` that asks for runs and awaits them, so a search reads as the algorithm that it is.
//! No clock or thread is involved: the planner polls the futures only when it is given a record. The same records in
//! the same order therefore always rebuild the same state, which is how a job resumes.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    task::{Poll, Waker},
};

use flakesift_core::run::{Purpose, RunSpec};
use futures::{
    channel::oneshot,
    executor::{LocalPool, LocalSpawner},
    task::LocalSpawnExt,
};

use crate::evidence::run::Run;

/// These show a frequent race early. The others would keep a job with a budget from its orders.
const URGENT_NATIVE_RUNS: u32 = 6;

/// The workers that a run should go to, by name. If there are none of those, it goes to any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    #[default]
    Anywhere,
    On(Vec<String>),
    Off(Vec<String>),
}

impl Placement {
    pub fn allows(&self, worker: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::On(workers) => workers.iter().any(|name| name == worker),
            Self::Off(workers) => workers.iter().all(|name| name != worker),
        }
    }
}

/// Its clones share the requests. It knows nothing of what a run is for.
#[derive(Clone)]
pub(crate) struct Runtime {
    requests: Rc<RefCell<Requests>>,
    spawner: LocalSpawner,
}

#[derive(Default)]
struct Requests {
    /// Each open request, with those who await it.
    open: HashMap<RunSpec, Vec<oneshot::Sender<Rc<Run>>>>,
    placements: HashMap<RunSpec, Placement>,
    /// These go ahead of the rounds.
    urgent: VecDeque<RunSpec>,
    /// These take turns with the rounds.
    background: VecDeque<RunSpec>,
    /// These wait until the rounds have nothing to run.
    last: VecDeque<RunSpec>,
    watchers: Vec<Waker>,
    yielded: Vec<oneshot::Sender<()>>,
    has_spawned: bool,
}

impl Runtime {
    pub fn new(spawner: LocalSpawner) -> Self {
        Self { requests: Rc::default(), spawner }
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.requests.borrow_mut().has_spawned = true;
        // This fails only while the planner is being dropped.
        self.spawner.spawn_local(future).ok();
    }

    /// The run is asked for at once, even if the future is dropped. That holds no handle to the runtime, so an
    /// experiment may keep it without keeping the job alive.
    pub fn request(&self, spec: RunSpec, placement: Placement) -> impl Future<Output = Rc<Run>> + use<> {
        let ((sender, receiver), requests) = (oneshot::channel(), &mut *self.requests.borrow_mut());
        requests.placements.extend((placement != Placement::Anywhere).then(|| (spec.clone(), placement)));
        let enqueue = |spec: &RunSpec| {
            match spec.purpose {
                Purpose::Screening { .. } => &mut requests.background,
                Purpose::Native { number } if number >= URGENT_NATIVE_RUNS => &mut requests.last,
                Purpose::Overlap { .. } => &mut requests.last,
                _ => &mut requests.urgent,
            }
            .push_back(spec.clone());
            Vec::new()
        };
        requests.open.entry(spec).or_insert_with_key(enqueue).push(sender);
        answered(receiver)
    }

    /// Of the urgent requests, those in the background and the last: the oldest that is neither answered nor `taken`.
    pub fn next_requests(&self, taken: impl Fn(&RunSpec) -> bool) -> [Option<RunSpec>; 3] {
        let Requests { open, urgent, background, last, .. } = &mut *self.requests.borrow_mut();
        [urgent, background, last].map(|queue| {
            while queue.front().is_some_and(|spec| taken(spec) || !open.contains_key(spec)) {
                queue.pop_front();
            }
            queue.front().cloned()
        })
    }

    pub fn open_requests(&self) -> usize {
        self.requests.borrow().open.len()
    }

    pub fn placement(&self, spec: &RunSpec) -> Placement {
        self.requests.borrow().placements.get(spec).cloned().unwrap_or_default()
    }

    pub fn answer(&self, run: &Rc<Run>) {
        let mut requests = self.requests.borrow_mut();
        requests.placements.remove(&run.spec);
        for waiter in requests.open.remove(&run.spec).unwrap_or_default() {
            // An experiment may have lost interest.
            waiter.send(run.clone()).ok();
        }
    }

    /// Waits until `check` gives a value. It is tried again after each [`Self::wake`].
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        std::future::poll_fn(|context| {
            let found = check();
            self.requests.borrow_mut().watchers.extend(found.is_none().then(|| context.waker().clone()));
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub fn wake(&self) {
        self.requests.borrow_mut().watchers.drain(..).for_each(Waker::wake);
    }

    /// Waits until every other future has done all that it can without a new record.
    pub async fn after_the_others(&self) {
        let (sender, receiver) = oneshot::channel();
        self.requests.borrow_mut().yielded.push(sender);
        answered(receiver).await;
    }

    /// Polls the futures of `pool`, which is that of the spawner, until none can go on. `when_stalled` may spawn more.
    pub fn advance(&self, pool: &mut LocalPool, mut when_stalled: impl FnMut()) {
        loop {
            pool.run_until_stalled();
            self.requests.borrow_mut().has_spawned = false;
            when_stalled();
            let Requests { has_spawned, yielded, .. } = &mut *self.requests.borrow_mut();
            if !*has_spawned && yielded.drain(..).filter_map(|waiter| waiter.send(()).ok()).count() == 0 {
                return;
            }
        }
    }
}

/// A sender is dropped only with the planner, and then nothing is polled again.
pub(crate) async fn answered<T>(receiver: oneshot::Receiver<T>) -> T {
    match receiver.await {
        Ok(value) => value,
        Err(oneshot::Canceled) => std::future::pending().await,
    }
}
