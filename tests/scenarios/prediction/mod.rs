//! Features, models, and jobs that follow a model.

mod features;
mod models;

use serde_json::Value;

use crate::project::Ran;

#[track_caller]
fn json(ran: Ran) -> Value {
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}
