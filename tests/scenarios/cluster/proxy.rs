//! A stable address in front of a coordinator, whose connections can be cut.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Default)]
struct State {
    backend: Option<SocketAddr>,
    connections: Vec<TcpStream>,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&proxy.state);
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                let mut state = state.lock().unwrap();
                let Some(backend) = state.backend.and_then(|backend| TcpStream::connect(backend).ok()) else {
                    continue;
                };
                for (from, to) in [(&caller, &backend), (&backend, &caller)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    thread::spawn(move || {
                        io::copy(&mut from, &mut to).ok();
                        to.shutdown(Shutdown::Both).ok();
                    });
                }
                state.connections.extend([caller, backend]);
            }
        });
        proxy
    }

    /// Cuts every connection. New ones go to `backend`, or are dropped.
    pub fn lead_to(&self, backend: Option<SocketAddr>) {
        let mut state = self.state.lock().unwrap();
        state.backend = backend;
        state.connections.drain(..).for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.lead_to(None);
    }
}
