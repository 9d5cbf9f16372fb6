//! The variables with flakesift's own secrets, which no test is to see.

use std::{collections::HashMap, sync::OnceLock};

pub const TOKEN: &str = "FLAKESIFT_TOKEN";
pub const WEBHOOK: &str = "FLAKESIFT_WEBHOOK";
pub const WEBHOOK_SECRET: &str = "FLAKESIFT_WEBHOOK_SECRET";

static WITHHELD: OnceLock<HashMap<&str, String>> = OnceLock::new();

/// Takes them out of the environment, so that no process that this one starts has them. No thread may exist yet.
#[expect(unsafe_code, reason = "the environment can be changed safely only while there is one thread")]
pub fn withhold() {
    let take = |name| {
        let value = std::env::var_os(name)?;
        // SAFETY: `main` calls this first.
        unsafe { std::env::remove_var(name) };
        // Otherwise /proc would still show it to the user's other processes.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_dumpable(false).ok();
        Some((name, value.to_string_lossy().trim().to_owned()))
    };
    WITHHELD.get_or_init(|| [TOKEN, WEBHOOK, WEBHOOK_SECRET].into_iter().filter_map(take).collect());
}

/// CI services give an empty value for a secret that is not set.
pub fn get(name: &str) -> Option<&'static str> {
    WITHHELD.get()?.get(name).map(String::as_str).filter(|value| !value.is_empty())
}
