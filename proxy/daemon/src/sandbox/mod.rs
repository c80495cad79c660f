//! Serving the network of a sandbox: its proxy port, and the connections that were captured in it.

mod dispatch;

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use postern_confine::NameReader;
use postern_gate::attribution::Sandbox;
use tokio::task::JoinSet;

use crate::adapters::Adapters;

/// Accepts on a sandbox's TCP listeners until the returned tasks are dropped.
pub(crate) fn serve(
    adapters: &Adapters,
    sandbox: &Arc<Sandbox>,
    proxy: TcpListener,
    capture: Vec<TcpListener>,
    names: NameReader,
) -> io::Result<JoinSet<Infallible>> {
    let _entered = adapters.runtime.enter();
    let mut tasks = JoinSet::new();
    let proxy = tokio::net::TcpListener::from_std(proxy)?;
    tasks.spawn(postern_http::serve(adapters.http.clone(), proxy, Some(sandbox.clone())));
    let names = Arc::new(names);
    for listener in capture {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let names = names.clone();
        let serve = move |client, stream| dispatch::serve(client, stream, names.clone());
        tasks.spawn(postern_http::accept_clients(
            adapters.http.clone(),
            listener,
            Some(sandbox.clone()),
            serve,
        ));
    }
    Ok(tasks)
}
