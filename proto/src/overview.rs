//! The pictures of a job: its overview, and sketches of orders.

use flakesift_core::report::{Column, Landmark, Overview, Row, Sketch};

use crate::{
    InvalidMessage, decode_mode, encode_mode,
    report::{meaning, word},
    v1,
};

impl From<Sketch> for v1::Sketch {
    fn from(Sketch { mode, tests, landmarks }: Sketch) -> Self {
        let landmarks = landmarks.into_iter().map(|Landmark { position, id }| (position, id)).collect();
        Self { mode: encode_mode(mode), tests, landmarks }
    }
}

impl TryFrom<v1::Sketch> for Sketch {
    type Error = InvalidMessage;

    fn try_from(v1::Sketch { mode, tests, landmarks }: v1::Sketch) -> Result<Self, InvalidMessage> {
        let landmarks = landmarks.into_iter().map(|(position, id)| Landmark { position, id }).collect();
        Ok(Self { mode: decode_mode(mode)?, tests, landmarks })
    }
}

impl From<Overview> for v1::Overview {
    fn from(Overview { verdicts, failing, columns, rows, .. }: Overview) -> Self {
        let column = |Column { run, mode }| v1::OverviewColumn { run, mode: encode_mode(mode) };
        Self {
            verdicts: verdicts.into_iter().map(|(verdict, tests)| (word(verdict), tests)).collect(),
            failing,
            columns: columns.into_iter().map(column).collect(),
            rows: rows
                .into_iter()
                .map(|Row { test, marks }| v1::OverviewRow { test: Some(test.into()), marks })
                .collect(),
        }
    }
}

impl TryFrom<v1::Overview> for Overview {
    type Error = InvalidMessage;

    fn try_from(v1::Overview { verdicts, failing, columns, rows }: v1::Overview) -> Result<Self, InvalidMessage> {
        let column = |v1::OverviewColumn { run, mode }| Ok(Column { run, mode: decode_mode(mode)? });
        let row = |v1::OverviewRow { test, marks }| Ok(Row { test: test.unwrap_or_default().try_into()?, marks });
        Ok(Self {
            origin: String::new(),
            verdicts: verdicts.into_iter().filter_map(|(verdict, tests)| Some((meaning(verdict)?, tests))).collect(),
            failing,
            columns: columns.into_iter().map(column).collect::<Result<_, _>>()?,
            rows: rows.into_iter().map(row).collect::<Result<_, _>>()?,
        })
    }
}
