//! `flakesift ui`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use flakesift_coordinator::{
    Config, Coordinator, Workers,
    server::{Role, Server, Tokens},
    store::Store,
};

use crate::{
    exit::Exit,
    flags::values::address,
    output,
    session::{backend::store_path, embedded::program_name, listen},
    signals::interruption,
};

const USUAL_PORT: u16 = 7434;

#[derive(Args)]
pub struct Arguments {
    /// Where jobs are kept [default: .flakesift, here or in a folder above]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,

    /// Where to offer the dashboard [default: 127.0.0.1:7434, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
}

pub fn ui(arguments: &Arguments) -> Result<Exit> {
    let store = Store::open(&store_path(&arguments.store)?)?;
    // Loopback is open to the machine's other users.
    let (token, mut tokens) = (format!("{:032x}", rand::random::<u128>()), Tokens::default());
    tokens.add(Role::Submit, &token)?;
    let (coordinator, engine) =
        Coordinator::start(store, Config::new(Workers::InThisProcess { program: program_name() }))?;
    let served = tokio::runtime::Runtime::new()?.block_on(async {
        let served = serve(Server::new(coordinator.clone(), tokens, None)?, arguments.http, &token).await;
        coordinator.stop().await;
        served
    });
    drop(coordinator);
    engine.join().map_err(|_| anyhow!("the dashboard crashed"))?;
    served.map(|()| Exit::Success)
}

async fn serve(server: Server, address: Option<SocketAddr>, token: &str) -> Result<()> {
    let (interrupted, local) = (interruption()?, |port| SocketAddr::from(([127, 0, 0, 1], port)));
    let listener = match listen(address.unwrap_or(local(USUAL_PORT))).await {
        Err(_) if address.is_none() => listen(local(0)).await?,
        listener => listener?,
    };
    output::say(&format!(
        "The dashboard is at http://{}/sign-in?token={token}\nCtrl-C ends it.",
        listener.local_addr()?
    ));
    tokio::select! {
        failed = server.serve_http(listener) => Ok(failed?),
        () = interrupted => Ok(()),
    }
}
