//! What each job's tests depended on, which tells a later job whether their passes still count.

use flakesift_core::{
    carried::Coverage,
    history::inputs::{Input, Inputs},
};
use flakesift_proto::{compress, decompress, worker};
use prost::Message;

use super::{INPUTS, JobId, Store, StoreError};

pub(crate) struct JobInputs {
    pub inputs: Inputs,
    pub seed: u64,
    /// A digest of the code and the earlier jobs that it began with. The parts of one job have the same.
    pub origin: u64,
    /// Nothing until the job has ended.
    pub coverage: Option<Coverage>,
}

#[derive(Message)]
struct InputsRecord {
    #[prost(message, repeated, tag = "1")]
    inputs: Vec<InputRecord>,
    #[prost(message, repeated, tag = "2")]
    modules: Vec<ModuleRecord>,
    #[prost(fixed64, tag = "3")]
    seed: u64,
    #[prost(message, optional, tag = "4")]
    coverage: Option<worker::Coverage>,
    #[prost(fixed64, tag = "5")]
    origin: u64,
}

#[derive(Message)]
struct InputRecord {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(fixed64, tag = "2")]
    digest: u64,
    #[prost(bool, tag = "3")]
    is_general: bool,
}

#[derive(Message)]
struct ModuleRecord {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    reads: Option<worker::Positions>,
}

impl Store {
    pub(crate) fn remove_inputs(&self, mut jobs: impl Iterator<Item = u64>) -> Result<(), StoreError> {
        self.database.write(|write| {
            let mut table = write.open_table(INPUTS)?;
            Ok(jobs.try_for_each(|job| table.remove(job).map(drop))?)
        })
    }

    pub(crate) fn inputs(&self, id: JobId) -> Result<Option<JobInputs>, StoreError> {
        self.get(INPUTS, id, |bytes| {
            let InputsRecord { inputs, modules, seed, origin, coverage } = decompress(bytes)?;
            let input = |InputRecord { name, digest, is_general }| Input { name, digest, is_general };
            let mut inputs: Inputs = inputs.into_iter().map(input).collect();
            inputs.modules = modules.into_iter().map(|own| (own.name, own.reads.map(|all| all.positions))).collect();
            Ok(JobInputs { inputs, seed, origin, coverage: coverage.map(Into::into) })
        })
    }

    pub(crate) fn set_inputs(
        &self,
        id: JobId,
        JobInputs { inputs, seed, origin, coverage }: &JobInputs,
    ) -> Result<(), StoreError> {
        let input = |Input { name, digest, is_general }| InputRecord { name, digest, is_general };
        let module = |(name, reads): (_, Option<_>)| ModuleRecord {
            name,
            reads: reads.map(|positions| worker::Positions { positions }),
        };
        let record = InputsRecord {
            inputs: inputs.all().iter().cloned().map(input).collect(),
            modules: inputs.modules.clone().into_iter().map(module).collect(),
            seed: *seed,
            origin: *origin,
            coverage: coverage.map(Into::into),
        };
        self.database.write(|write| Ok(write.open_table(INPUTS)?.insert(id.0, &*compress(&record)?).map(drop)?))
    }
}
