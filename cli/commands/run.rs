//! `flakesift run`.

use anyhow::Result;
use flakesift_coordinator::store::Store;

use super::{
    follow::{follow, overview_for},
    runtime,
};
use crate::{
    arguments::{Run, StoreLocation},
    embedded::with_cluster,
    exit::Exit,
    output::progress::Display,
    prediction::measuring::Place,
    request::Request,
    settings::DEFAULT_STORE,
    signals::interruption,
};

pub fn run(run: &Run) -> Result<Exit> {
    let request = Request::new(&run.dir, &run.settings)?;
    let Request { project, settings } = &request;
    let (slots, mut delivery) = (settings.slots()?, run.delivery(&request)?);
    let store_path = settings.store.clone().unwrap_or_else(|| project.join(DEFAULT_STORE));
    let (spec, store) = match run.resume {
        None => {
            // Settings that are refused leave no store behind.
            let known = Store::open(&store_path).and_then(|store| store.projects()).unwrap_or_default();
            let mut spec = run.job_spec(&request, &known)?;
            delivery.prediction = run.guidance.steer(&mut spec, &request, Place::Here)?;
            (spec, Store::open_or_create(&store_path)?)
        }
        Some(job) => {
            let store = Store::open(&store_path)?;
            (store.spec(job)?, store)
        }
    };
    let (report, overview) = runtime()?.block_on(async {
        let interrupted = interruption()?;
        with_cluster(store, slots, async |client| {
            let job = match run.resume {
                None => client.submit(spec, Some(String::new())).await?,
                Some(job) => request.resume(client, job, &run.settings).await?,
            };
            let report = follow(client, &job.id, Display::local(), interrupted).await?;
            Ok((report, overview_for(&delivery, client, &job.id).await?))
        })
        .await
    })?;
    let location = StoreLocation { store: run.settings.store.clone(), remote: Default::default() };
    let resume = location.resume_command("run", &run.dir, &report.job);
    delivery.deliver(report, overview, Some(&resume))
}
