//! Clients that follow the proxy variables, and clients that do not.

use std::net::UdpSocket;

use super::*;

#[test]
fn a_client_that_follows_the_proxy_variables_gets_its_credential() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        let agent = postern.agent("");
        let call = agent.curl(&format!("--oauth2-bearer $API_TOKEN {}", origin.url("/")));
        assert_eq!(postern.approve()["caller"]["path"], "/usr/bin/curl");
        call.reply().ok();
        assert_eq!(origin.last().header("authorization"), format!("Bearer {SECRET}"));
    });
}

#[test]
fn clients_that_ignore_the_proxy_variables_are_attributed_and_get_their_credential() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        postern.write(
            "direct.js",
            "const headers = { authorization: `Bearer ${process.env.API_TOKEN}` };
             require('https').get(process.argv[2], { headers }, (response) => response.pipe(process.stdout));",
        );
        postern.write(
            "direct.py",
            "import http.client, os, sys
connection = http.client.HTTPSConnection('api.test', int(sys.argv[1]))
connection.request('GET', '/', headers={'Authorization': 'Bearer ' + os.environ['API_TOKEN']})
print(connection.getresponse().read().decode(), end='')",
        );
        let agent = postern.agent("--allow api");
        let url = origin.url("/");
        for client in [
            format!("curl -sS {DIRECT} --oauth2-bearer $API_TOKEN {url}"),
            format!("curl -sS {DIRECT} --http1.1 --oauth2-bearer $API_TOKEN {url}"),
            format!("env -u NODE_USE_ENV_PROXY node direct.js {url}"),
            format!("python3 direct.py {}", origin.port),
            format!("bwrap --unshare-user --unshare-pid --dev-bind / / python3 direct.py {}", origin.port),
        ] {
            assert_eq!(agent.sh(&client).ok(), "ok", "{client}");
            assert_eq!(origin.last().header("authorization"), format!("Bearer {SECRET}"), "{client}");
        }
        let log = postern.log_with(5, "call.completed");
        for (call, name) in log.all("call.requested").iter().zip(["curl", "curl", "node", "python", "python"])
        {
            assert_has(text(&call["caller"]["path"]), &[name]);
            assert_eq!(call["session_id"], log.one("session.opened")["session_id"]);
        }
    });
}

#[test]
fn a_captured_request_is_judged_and_may_name_only_the_host_that_was_dialled() {
    isolated(|| {
        let (postern, origin) = (Postern::with(SETTINGS), Origin::start());
        let plain = Origin::speaking(Speaks::Plain, "other.test");
        postern.apply(r#"forbid (principal, action, resource == Host::"forbidden.test");"#);
        let agent = postern.agent("--allow api.test --allow other.test --allow forbidden.test");
        assert_eq!(agent.curl(&format!("{DIRECT} {}", plain.url("/"))).reply().ok(), "ok");
        for url in ["https://forbidden.test/", "http://forbidden.test/", "https://forbidden.test:7/"] {
            agent.curl(&format!("{DIRECT} {url}")).reply().refused("policy_denied");
        }
        for misnamed in [
            format!("--connect-to ::forbidden.test: {}", origin.url("/")),
            format!("--connect-to ::forbidden.test: {}", plain.url("/")),
            format!("-H 'Host: forbidden.test' {}", origin.url("/")),
        ] {
            agent.curl(&format!("{DIRECT} {misnamed}")).reply().refused("ambiguous_request");
        }
        assert_eq!((origin.connections(), plain.request_count()), (0, 1));

        let by_address = agent.curl(&format!("{DIRECT} http://192.0.2.7:81/"));
        assert_eq!(postern.deny()["call"], "GET http://192.0.2.7:81/");
        by_address.reply().refused("approval_denied");
    });
}

/// Only root can give the test's network another address, and listen where DNS servers do.
#[test]
fn no_datagram_leaves_and_no_name_is_looked_up_outside() {
    isolated_as(&[User::Root], || {
        let postern = Postern::with(SETTINGS);
        postern.sh("ip address add 192.0.2.7/32 dev lo").ok();
        let outside = UdpSocket::bind("0.0.0.0:53").unwrap();
        postern.write(
            "send.py",
            "import socket
print(socket.gethostbyname('a-secret.example.test'), socket.gethostbyname('localhost'))
for family, address in [(socket.AF_INET, '127.0.0.1'), (socket.AF_INET, '192.0.2.7'), (socket.AF_INET6, '2001:db8::7')]:
    try:
        socket.socket(family, socket.SOCK_DGRAM).sendto(b'inside', (address, 53))
    except OSError:
        print('refused', address)
for kind in [socket.SOCK_DGRAM, socket.SOCK_RAW]:
    try:
        socket.socket(socket.AF_INET, kind, socket.IPPROTO_ICMP).sendto(bytes([8] + [0] * 7), ('192.0.2.7', 0))
    except OSError:
        print('refused a ping')",
        );
        assert_eq!(
            postern.agent("").sh("python3 send.py").ok(),
            "198.18.0.1 127.0.0.1\nrefused 192.0.2.7\nrefused 2001:db8::7\nrefused a ping\nrefused a ping\n"
        );
        outside.send_to(b"outside", "192.0.2.7:53").unwrap();
        let mut first = [0; 64];
        let length = outside.recv(&mut first).unwrap();
        assert_eq!(&first[..length], b"outside");
    });
}

#[test]
fn a_name_in_the_hosts_file_reaches_the_gate_as_a_name_unless_it_is_for_loopback() {
    isolated_as(&[User::Root], || {
        let postern = Postern::with(SETTINGS);
        postern.write("hosts", "127.0.0.1 localhost app.test\n192.0.2.7 build.test\n");
        postern.sh("mount --bind hosts /etc/hosts").ok();
        let addresses = postern.agent("").sh("getent hosts app.test build.test | cut -d' ' -f1").ok();
        assert_eq!(addresses, "127.0.0.1\n198.18.0.1\n");
    });
}

#[test]
fn another_protocol_is_a_tunnel_whoever_speaks_first() {
    isolated(|| {
        let postern = Postern::with(SETTINGS);
        let (quiet, greeting) = (line_server(""), line_server("220 ready\n"));
        let agent = postern.agent("--allow other.test");
        let call = agent.sh(&dial("other.test", quiet.port, PING));
        let card = postern.approve();
        assert_eq!(card["call"], format!("unread tunnel to other.test:{}", quiet.port));
        assert_eq!((text(&card["scope"]), call.ok().as_str()), ("call", "*1\n"));

        let call =
            agent.sh(&dial("other.test", greeting.port, "read -r line <&3; echo $line; echo QUIT >&3"));
        postern.approve();
        assert_eq!(call.ok(), "220 ready\nQUIT\n");

        let call = agent.sh(&dial("other.test", quiet.port, PING));
        postern.deny();
        assert_has(&call.ok(), &["approval_denied"]);
        assert_eq!(quiet.connections(), 1);
    });
}

#[test]
fn there_is_no_tunnel_to_a_web_port_or_to_the_origin_of_a_credential() {
    isolated(|| {
        let (postern, origin) = Postern::with_api(SETTINGS);
        postern.apply(r#"permit (principal, action == Action::"tunnel", resource);"#);
        let agent = postern.agent("");
        for (host, port) in [80, 443, 8080, 8443]
            .map(|port| ("other.test", port))
            .into_iter()
            .chain([("api.test", origin.port)])
        {
            assert_has(&agent.sh(&dial(host, port, PING)).ok(), &["ambiguous_request", "tunnel_hosts"]);
        }
        assert_eq!(origin.connections(), 0);
    });
}

#[test]
fn a_host_under_tunnel_hosts_is_relayed_unread() {
    isolated(|| {
        let (postern, origin) = (Postern::with(SETTINGS), Origin::speaking(Speaks::Both, "pinned.test"));
        postern.sh("cp home/root.pem .").ok();
        let agent = postern.agent("");
        let call =
            agent.curl(&format!("{DIRECT} --cacert root.pem --capath /nonexistent {}", origin.url("/")));
        assert_eq!(postern.approve()["call"], format!("unread tunnel to pinned.test:{}", origin.port));
        call.reply().ok();
    });
}

#[test]
fn captured_connections_count_against_the_limit() {
    isolated_as(&[User::Unprivileged], || {
        let postern = Postern::initialised(SETTINGS);
        postern.serve_through("prlimit --nofile=256:256", &[]);
        postern.person("unlock").ok();
        let agent = postern.agent("");
        agent
            .py("import socket; held = [socket.create_connection(('api.test', 80)) for _ in range(60)]")
            .ok();
        let call = format!("{DIRECT} http://api.test/");
        agent.curl(&call).reply().refused("limit_exceeded");
    });
}
