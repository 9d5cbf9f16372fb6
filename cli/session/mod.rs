//! A command's work with a coordinator, which is in this process or on another machine.
//!
//! Flags go in, and jobs, reports and history come out. Commands call these modules, which never call a command.

pub mod answers;
pub mod backend;
pub mod commits;
pub mod embedded;
pub mod fixes;
pub mod follow;
pub mod history;
pub mod job_output;
pub mod labels;
pub mod measuring;
pub mod model_flags;
pub mod models;
pub mod replaying;
pub mod request;
pub mod source;
pub mod upload;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;

/// One thread is plenty: the tests need the cores.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}. Choose another address"))
}
