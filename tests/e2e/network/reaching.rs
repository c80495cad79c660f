//! Names, addresses and roots.

use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::net::TcpSocket;

use super::*;

#[test]
fn a_name_is_looked_up_only_once_its_call_is_allowed() {
    let postern =
        Postern::initialised("[network]\nprivate_hosts = [\"api.test\"]\ntunnel_hosts = [\"pinned.test\"]");
    serve_with_resolver(&postern, "");
    let (agent, origin) = (postern.agent(""), Origin::speaking(Speaks::Plain, "api.test"));
    for host in ["denied.test", "pinned.test"] {
        let denied = agent.curl(&format!("https://{host}:{}/", origin.port));
        postern.deny();
        denied.wait();
    }
    let waiting = agent.curl(&origin.url("/"));
    postern.card();
    assert_eq!(postern.read("lookups"), "");
    postern.approve();
    waiting.reply().ok();
    assert_eq!(postern.read("lookups"), "api.test\n");
}

#[test]
fn each_family_stands_in_for_the_other() {
    let postern = open_gate(
        "[network]\nprivate_hosts = [\"api.test\", \"other.test\"]\n\
         hosts = { \"api.test\" = [\"::1\", \"127.0.0.1\"], \"other.test\" = [\"127.0.0.1\", \"::1\"] }",
    );
    let (four, six, _held) = eventually("ports that are free in both families", || {
        let [four, six] = ["api.test", "[::1]"].map(|host| Origin::speaking(Speaks::Plain, host));
        // Bound and not listening, so that the first address refuses and is no other test's.
        let held = [TcpSocket::new_v6().unwrap(), TcpSocket::new_v4().unwrap()];
        held[0].bind((Ipv6Addr::LOCALHOST, four.port).into()).ok()?;
        held[1].bind((Ipv4Addr::LOCALHOST, six.port).into()).ok()?;
        Some((four, six, held))
    });
    for (host, origin) in [("api.test", &four), ("other.test", &six)] {
        assert!(
            read_all(send(&postern, format!("GET http://{host}:{}/ HTTP/1.0\r\n\r\n", origin.port)))
                .ends_with("ok")
        );
    }
    assert_eq!(
        postern.log().field("call.dispatched", "address"),
        [format!("127.0.0.1:{}", four.port), format!("[::1]:{}", six.port)]
    );
}

#[test]
fn an_extra_root_is_trusted_from_its_apply_until_its_removal() {
    let without = "[network]\nprivate_hosts = [\"api.test\"]\nhosts = { \"api.test\" = \"127.0.0.1\" }";
    let (postern, origin) = (open_gate(without), Origin::start());
    let get = || read_all(send(&postern, format!("GET {} HTTP/1.0\r\n\r\n", origin.url("/"))));
    let root = postern.read("home/root.pem");
    postern.write("home/two.pem", &format!("{}\nA remark\n{root}", postern.read("home/ca.pem")));
    postern.write_settings(&format!("{without}\nextra_roots = [\"two.pem\"]"));
    assert_has(&get(), &["502", "extra_roots"]);
    postern.person("apply").ok();
    assert!(get().ends_with("ok"));
    assert!(
        postern.read("home/ca-bundle.pem").contains(root.lines().nth(2).unwrap()),
        "clients trust it in a tunnel"
    );

    postern.write_settings(without);
    postern.person("apply").ok();
    assert_has(&get(), &["502", "extra_roots"]);
}
