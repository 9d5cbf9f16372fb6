//! Keeps the values of a job's secrets out of its stored spec, which has only their names and salted digests.

use std::collections::BTreeMap;

use flakesift_core::secrets::{Secrets, is_secret};
use flakesift_proto::v1::JobSpec;
use sha2::{Digest, Sha256};

/// The values of a job's secrets, by name.
pub type SecretValues = BTreeMap<String, String>;

/// Why a job cannot go on with the variable of this name.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("{0} has another value than the job began with. Set it to that value, or start a new job")]
    Different(String),
    #[error("the job had --env {0}, whose value is not stored. Set {0} here, or give --env {0}=VALUE again")]
    Missing(String),
}

fn digest(salt: &str, value: &str) -> String {
    format!("{salt}:{}", hex::encode(Sha256::new().chain_update(salt).chain_update(value).finalize()))
}

fn matches(stored: &str, value: &str) -> bool {
    stored.split_once(':').is_some_and(|(salt, _)| digest(salt, value) == stored)
}

/// Takes the secrets out of `spec`, and leaves their digests.
pub fn take_from(spec: &mut JobSpec) -> SecretValues {
    let Some(execution) = &mut spec.execution else { return SecretValues::new() };
    let values: SecretValues = execution.env.extract_if(.., |name, value| is_secret(name, value)).collect();
    let secrets = Secrets::new(&values, []);
    execution.commands_mut().for_each(|command| secrets.conceal(command));
    let digests =
        values.iter().map(|(name, value)| (name.clone(), digest(&hex::encode(rand::random::<[u8; 16]>()), value)));
    execution.secret_digests.extend(digests);
    values
}

/// Gives those of the `offered` values that `spec` needs, if they are the ones that it was submitted with.
pub fn select_for(spec: &JobSpec, mut offered: SecretValues) -> Result<SecretValues, Unusable> {
    let select = |(name, digest): (&String, &String)| match offered.remove_entry(name) {
        Some((name, value)) if matches(digest, &value) => Ok((name, value)),
        Some(_) => Err(Unusable::Different(name.clone())),
        None => Err(Unusable::Missing(name.clone())),
    };
    spec.execution.iter().flat_map(|execution| &execution.secret_digests).map(select).collect()
}

pub fn names_in(spec: &JobSpec) -> Vec<String> {
    spec.execution.iter().flat_map(|execution| execution.secret_digests.keys().cloned()).collect()
}
