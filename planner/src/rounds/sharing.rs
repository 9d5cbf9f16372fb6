//! Divides a job's limit between its experiments and the runs that settle healthy tests.

/// An estimate of the runs that are left may be this much too low.
const MARGIN: f64 = 1.1;

/// A limit, and what has gone of it. All are in runs, or all in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub limit: f64,
    pub spent: f64,
    /// Of `spent`.
    pub on_experiments: f64,
    /// What it would still take to settle the healthy tests.
    pub needed: f64,
}

impl Allowance {
    /// Findings come first, but never from the part that the healthy tests need. If the limit cannot settle those
    /// anyway, they keep half of it, for a bound and for new leads.
    pub fn has_room_for_experiments(self) -> bool {
        let left = self.limit - self.spent;
        if self.needed <= left { self.needed * MARGIN < left } else { self.on_experiments < self.limit / 2.0 }
    }
}
