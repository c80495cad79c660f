//! Accepting TCP connections, each of which needs a slot before it is served.

use std::convert::Infallible;
use std::sync::Arc;

use postern_gate::accept::{self, Accepted};
use postern_gate::attribution::{Peer, SLOTS, Sandbox};
use postern_gate::pipeline;
use tokio::net::{TcpListener, TcpStream};

use crate::adapter::{Adapter, Client};
use crate::waiting_room::WaitingPlace;
use crate::{refusal, serving};

/// Hands each connection that gets a slot to `serve`, in a task of its own. `sandbox` is the one that the listener
/// belongs to, if any.
pub async fn accept_clients<F: Future<Output = ()> + Send + 'static>(
    adapter: Arc<Adapter>,
    listener: TcpListener,
    sandbox: Option<Arc<Sandbox>>,
    serve: impl Fn(Arc<Client>, TcpStream) -> F + Clone + Send + 'static,
) -> Infallible {
    let slots = &*SLOTS;
    loop {
        let Accepted { stream, client, server } = accept::next_tcp(&listener).await;
        let peer = Peer::tcp(client, server).within(sandbox.clone());
        if let Some(slot) = slots.common() {
            tokio::spawn(serve(Client::new(adapter.clone(), peer, slot), stream));
        } else if let Some(place) = adapter.waiting_room().enter().await {
            tokio::spawn(ask_for_slot(adapter.clone(), peer, stream, place, serve.clone()));
        }
    }
}

/// Serves the connection if it gets a slot. Otherwise the client is given time to read the refusal, until new
/// connections need its place.
async fn ask_for_slot<F: Future<Output = ()>>(
    adapter: Arc<Adapter>,
    peer: Peer,
    stream: TcpStream,
    place: WaitingPlace,
    serve: impl FnOnce(Arc<Client>, TcpStream) -> F,
) {
    match SLOTS.take(adapter.gate().attribution(), &peer).await {
        Ok(slot) => {
            drop(place);
            serve(Client::new(adapter, peer, slot), stream).await;
        }
        Err(reason) => {
            let answer = refusal::raw_response(&pipeline::refuse(adapter.gate(), &peer, None, reason).await);
            tokio::select! {
                biased;
                () = serving::close(stream, answer.as_bytes()) => {}
                () = place.needed() => {}
            }
        }
    }
}
