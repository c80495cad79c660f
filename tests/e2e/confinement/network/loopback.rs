//! The agent's own servers, and the services on the person's loopback.

use std::net::{TcpListener, TcpStream};

use super::*;

fn http_server(address: &str, port: u16) -> String {
    format!("exec python3 -u -m http.server --bind {address} {port}")
}

/// One of the person's own programs, which serves the test's folder.
fn start_service(postern: &Postern, address: &str, port: u16) -> Started {
    let mut command = postern.program("bash");
    Started::until(command.args(["-c", &http_server(address, port)]), "the service", || {
        TcpStream::connect((address, port)).is_ok()
    })
}

fn console_port(postern: &Postern) -> u16 {
    let url = postern.cli("console --print-url").ok();
    url.trim().rsplit(':').next().unwrap().split('/').next().unwrap().parse().unwrap()
}

#[test]
fn the_agents_servers_work_inside_and_can_be_opened_outside() {
    isolated(|| {
        let postern = Postern::with(SETTINGS);
        postern.write("page", "served");
        let agent = postern.agent("");
        let mut servers = Vec::new();
        for (address, port, hosts) in [
            ("127.0.0.1", 3000, "localhost 127.0.0.1 0.0.0.0"),
            ("0.0.0.0", 3001, "localhost 0.0.0.0 app.localhost"),
            ("::1", 3002, "localhost [::1]"),
            ("::", 3003, "localhost 127.0.0.1 [::1]"),
        ] {
            agent.sh(&format!("curl -sS localhost:{port}")).wait().fails(7, "connect");
            let server = agent.sh(&http_server(address, port));
            server.wait_for("Serving");
            servers.push(server);
            for host in hosts.split(' ') {
                let direct = if host == "app.localhost" { DIRECT } else { "" };
                assert_eq!(
                    agent.sh(&format!("curl -gsS {direct} {host}:{port}/page")).ok(),
                    "served",
                    "{host}"
                );
            }
            for host in ["127.0.0.1", "[::1]"] {
                until("the server to be published", || {
                    postern.sh(&format!("curl -gsS {host}:{port}/page")).stdout == "served"
                });
            }
        }
        assert!(postern.log().all("call.requested").is_empty());
        let listeners = postern.sh("ss -Hltn sport = :3001 | awk '{ print $4 }' | sort").ok();
        assert_eq!(listeners, "127.0.0.1:3001\n[::1]:3001\n");

        agent.sh(&format!("kill {}", servers[0].pid())).ok();
        until("the port to be free again", || TcpListener::bind("127.0.0.1:3000").is_ok());
    });
}

#[test]
fn the_agents_server_wins_inside_and_the_person_is_told_that_its_port_is_taken() {
    isolated(|| {
        let postern = Postern::with(SETTINGS);
        let _taken = TcpListener::bind("127.0.0.1:3000").unwrap();
        postern.write("page", "served");
        let agent = postern.agent("");
        agent.sh(&http_server("127.0.0.1", 3000)).wait_for("Serving");
        assert_eq!(agent.sh("curl -sS 127.0.0.1:3000/page").ok(), "served");
        until("the notice", || {
            postern.sh("grep 'port 3000 cannot be opened from outside' agent-*.err").code == 0
        });
    });
}

#[test]
fn a_local_service_takes_one_card_a_session_which_names_its_program() {
    isolated(|| {
        let postern = Postern::with(SETTINGS);
        postern.write("page", "served");
        let (_service, other) = (start_service(&postern, "127.0.0.1", 5000), line_server("220 ready\n"));
        let python = postern.sh("realpath /usr/bin/python3").ok();
        let agent = postern.agent("--allow 127.0.0.1");
        let call = agent.sh("curl -sS localhost:5000/page");
        let card = postern.approve();
        assert_eq!(card["call"], format!("unread tunnel to 127.0.0.1:5000, served by {}", python.trim()));
        assert_eq!((text(&card["scope"]), call.ok().as_str()), ("session", "served"));
        assert_eq!(
            agent.sh("curl -gsS 127.0.0.1:5000/page [::1]:5000/page 0.0.0.0:5000/page").ok(),
            "served".repeat(3)
        );
        assert_eq!(postern.cli("sessions --json").json()[0]["grants"], json!(["127.0.0.1:5000"]));

        let call = agent.sh(&dial("localhost", other.port, "true"));
        assert_eq!(postern.deny()["local_port"], other.port);
        assert_has(&call.ok(), &["approval_denied"]);
        assert_eq!(other.connections(), 0);

        let allowed = postern.agent(&format!("--allow localhost:{}", other.port));
        assert_eq!(
            allowed.sh(&dial("localhost", other.port, "head -n1 <&3; echo QUIT >&3")).ok(),
            "220 ready\nQUIT\n"
        );

        let first = text(&postern.log().all("call.requested")[0]["call_id"]).to_owned();
        let explained = postern.person(&format!("policy explain --json {first}")).json().remove(0);
        assert_eq!(explained["facts"][0]["context"]["local_service"]["path"], python.trim());
    });
}

#[test]
fn a_service_that_starts_later_and_only_on_ipv6_is_reached_at_either_address() {
    isolated(|| {
        let postern = Postern::with(SETTINGS);
        postern.write("page", "served");
        let agent = postern.agent("");
        let _service = start_service(&postern, "::1", 5000);
        let call = agent.sh("until curl -gsf [::1]:5000/page; do :; done; curl -sS 127.0.0.1:5000/page");
        assert_has(text(&postern.approve()["call"]), &["[::1]:5000, served by /usr/bin/python"]);
        assert_eq!(call.ok(), "servedserved");
    });
}

#[test]
fn the_console_and_the_upstream_proxy_are_refused_before_any_card() {
    isolated(|| {
        let upstream = line_server("");
        let postern = Postern::with(&format!("{SETTINGS}proxy.url = 'http://localhost:{}'", upstream.port));
        postern.apply("permit (principal, action, resource);");
        let port = console_port(&postern);
        let agent = postern.agent("");
        for host in ["localhost", "127.0.0.1", "127.0.0.2", "[::1]", "0.0.0.0"] {
            agent.curl(&format!("-g {DIRECT} http://{host}:{port}/")).reply().refused("address_blocked");
        }
        assert_has(&agent.sh(&dial("localhost", upstream.port, PING)).ok(), &["the upstream proxy"]);
        assert_eq!(upstream.connections(), 0);
        assert!(postern.log().all("call.dispatched").is_empty());
    });
}

#[test]
fn the_port_of_a_console_that_has_closed_is_not_given_to_the_agent() {
    isolated(|| {
        let postern = Postern::with(SETTINGS);
        let port = console_port(&postern);
        let agent = postern.agent("");
        agent.sh(&http_server("127.0.0.1", port)).wait_for("Serving");
        postern.stop(rustix::process::Signal::TERM);
        // Once a later server has been published, the first has had its turn.
        agent.sh(&http_server("127.0.0.1", 3000)).wait_for("Serving");
        until("the later server to be published", || postern.sh("curl -sS localhost:3000").code == 0);
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    });
}

#[test]
fn a_local_origin_with_a_credential_or_under_private_hosts_is_read() {
    isolated(|| {
        let postern = Postern::with(&SETTINGS.replacen("\"api.test\",", "\"127.0.0.1\",", 1));
        let (bound, listed) =
            (Origin::speaking(Speaks::Both, "localhost"), Origin::speaking(Speaks::Plain, "127.0.0.1"));
        let database = line_server("");
        postern.add("local", &format!("--url {} --bearer --env TOKEN", bound.url("")), SECRET);
        let agent = postern.agent("--allow local --allow 127.0.0.1");
        agent.curl(&format!("--oauth2-bearer $TOKEN {}", bound.url("/"))).reply().ok();
        assert_eq!(bound.last().header("authorization"), format!("Bearer {SECRET}"));
        agent.curl(&listed.url("/")).reply().ok();
        assert_eq!(postern.log().field("call.requested", "channel"), ["http", "http"]);

        assert_has(&agent.sh(&dial("localhost", bound.port, PING)).ok(), &["ambiguous_request"]);
        let call = agent.sh(&dial("localhost", database.port, PING));
        assert_eq!(postern.approve()["local_port"], database.port);
        assert_eq!(call.ok(), "*1\n");
    });
}

#[test]
fn a_policy_folder_without_the_rule_for_local_services_asks_about_each_connection() {
    isolated(|| {
        let (postern, database) = (Postern::with(SETTINGS), line_server(""));
        let shipped = postern.read("home/policies/default.cedar");
        postern.write(
            "home/policies/default.cedar",
            shipped.split_once("// Ask once in a session for each port").unwrap().0,
        );
        postern.person("apply").ok();
        let agent = postern.agent("");
        for _ in 0..2 {
            let call = agent.sh(&dial("localhost", database.port, PING));
            assert_eq!(postern.approve()["scope"], "call");
            assert_eq!(call.ok(), "*1\n");
        }
    });
}
