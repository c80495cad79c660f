//! A port in front of a server, where connections hang until the test lets them through.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::eventually;

pub struct HeldPort {
    pub port: u16,
    server_port: u16,
    listener: TcpListener,
    first: Option<TcpStream>,
    is_dropped: Arc<AtomicBool>,
}

impl HeldPort {
    pub fn before(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        Self { port, server_port, listener, first: None, is_dropped: Arc::default() }
    }

    #[track_caller]
    pub fn wait_for_connection(&mut self) {
        self.first = Some(eventually("a connection", || self.listener.accept().ok()).0);
    }

    /// Passes on the connection that was waited for, and all later ones.
    pub fn release(&mut self) {
        let server_port = self.server_port;
        relay(self.first.take().unwrap(), server_port);
        let listener = self.listener.try_clone().unwrap();
        listener.set_nonblocking(false).unwrap();
        let is_dropped = self.is_dropped.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !is_dropped.load(Ordering::SeqCst)) {
                relay(client.unwrap(), server_port);
            }
        });
    }
}

impl Drop for HeldPort {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        // This wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(client: TcpStream, server_port: u16) {
    let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        });
    }
}
