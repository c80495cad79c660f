//! The gate is a confined agent's only way out. All servers here are the test's own, in its own network.

mod capture;
mod confined_fact;
mod loopback;
mod restart;
mod ssh;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::*;

/// As the tests' usual settings, but loopback is not under `private_hosts`.
const SETTINGS: &str = r#"
[network]
private_hosts = ["api.test", "other.test", "pinned.test"]
tunnel_hosts = ["pinned.test"]
extra_roots = ["root.pem"]
hosts = { "api.test" = "127.0.0.1", "other.test" = "127.0.0.1", "pinned.test" = "127.0.0.1" }
"#;

/// curl as a client that ignores the proxy variables.
const DIRECT: &str = "--noproxy '*'";

/// A server that is neither HTTP nor SSH. It sends `greeting`, and then repeats one line.
fn line_server(greeting: &'static str) -> Origin {
    Origin::bare(Speaks::Plain, move |stream| async move {
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        stream.write_all(greeting.as_bytes()).await?;
        stream.read_line(&mut line).await?;
        stream.write_all(line.as_bytes()).await
    })
}

/// Shell that connects, runs `talk` with the connection as descriptor 3, and prints all that comes back.
fn dial(host: &str, port: u16, talk: &str) -> String {
    format!("set -e; exec 3<>/dev/tcp/{host}/{port}; {talk}; cat <&3")
}

/// A line with which no HTTP request begins.
const PING: &str = "echo '*1' >&3";
