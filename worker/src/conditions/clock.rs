//! The moments that a shifted clock shows. They are fixed, so that a replay gives the same date in any year.

use std::time::{Duration, SystemTime};

use flakesift_core::provocation::Provocation;

/// 1 January 2028, a Saturday in a leap year.
const YEAR_BEGINS: u64 = 1_830_297_600;
const UTC: &str = "UTC";
const ZONE_WITH_DST: &str = "America/New_York";
const HOUR: Duration = Duration::from_secs(3600);

/// Times are since 1970.
#[derive(Clone, Copy)]
pub struct Moment {
    pub zone: &'static str,
    start: Duration,
    /// It passes during each test.
    crossing: Option<Duration>,
}

/// In UTC, on a day that is counted from 0.
const fn at(day: u64, hour: u64, minute: u64) -> Duration {
    Duration::from_secs(YEAR_BEGINS + ((day * 24 + hour) * 60 + minute) * 60)
}

/// A Wednesday in June, in the middle of an hour, a minute and a second.
const ORDINARY: Duration = at(165, 12, 30).saturating_add(Duration::from_millis(30_200));

impl Moment {
    pub fn of(provocation: Provocation) -> Option<Self> {
        let (zone, start, crossing) = match provocation {
            Provocation::Midnight | Provocation::MidnightInSetup => (UTC, at(166, 0, 0) - HOUR, Some(at(166, 0, 0))),
            Provocation::MonthEnd => (UTC, at(30, 23, 30), None),
            Provocation::LeapDay => (UTC, at(59, 12, 30), None),
            Provocation::NewYear => (UTC, at(0, 0, 1), None),
            Provocation::DstEve => (ZONE_WITH_DST, at(71, 6, 30), None),
            Provocation::RepeatedHour => (ZONE_WITH_DST, at(309, 6, 30), None),
            _ => return None,
        };
        Some(Self { zone, start, crossing })
    }

    /// The same kind of shift, so that a test which any shift breaks is not called sensitive to a date.
    pub fn ordinary(self) -> Self {
        Self { start: ORDINARY - HOUR, crossing: self.crossing.map(|_| ORDINARY), ..self }
    }

    pub fn variables(self) -> Vec<(&'static str, String)> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let shift = self.start.as_nanos().cast_signed() - now.as_nanos().cast_signed();
        let crossing = self.crossing.unwrap_or_default().as_nanos();
        vec![
            ("TZ", self.zone.into()),
            ("FLAKESIFT_SHIFT", shift.to_string()),
            ("FLAKESIFT_CROSSING", crossing.to_string()),
        ]
    }
}
