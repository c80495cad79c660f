//! A working day in small: confined and unconfined agents come and go, over HTTP, SSH and PostgreSQL, between
//! changes of policy and locks.

use std::time::{Duration, Instant};

use super::evidence::{assert_all_on_record, requests_at, statements_at};
use super::*;

/// The options of the agents in each round.
const AGENTS: [&str; 2] = ["", "--unconfined"];

/// An agent's life, which ends with a stream and a prompt still open.
fn work(postern: &Postern, origin: &Origin, name: &str, options: &str) {
    let (mut agent, url, calls) = (postern.agent(options), origin.url(""), size(3, 40));
    let stream = agent.curl(&format!("{url}/stream"));
    // A confined agent's connection is captured if it ignores the proxy.
    let ignored = if options.is_empty() { "*" } else { "" };
    let jobs = [
        format!("curl -sSf --http1.1 -d x '{url}/{name}/[1-{calls}]'"),
        format!("curl -sSf --parallel '{url}/echo?[1-{calls}]' '{url}/large?{}' | wc -c", size(0, 2)),
        format!("curl -sS https://{name}.test/denied | grep policy_denied"),
        format!("curl -sS -d x {url}/die?{name} | grep upstream_failed"),
        "head -c 100000 /dev/zero | ssh -F ~/.ssh/config box cat | wc -c | grep 100000".into(),
        format!("curl -sSf --noproxy '{ignored}' -d x '{url}/{name}/more/[1-{calls}]'"),
        statements(&name.replace('-', "_"), calls),
    ];
    for job in jobs.map(|script| agent.sh(&format!("set -o pipefail; {script}"))) {
        job.ok();
    }
    agent.curl(&format!("http://{name}.test/"));
    postern.card();
    stream.wait_for("first");
    agent.exit();
}

/// `POSTERN_TEST_SOAK_SECONDS` sets its length.
#[test]
fn memory_descriptors_and_threads_stay_flat() {
    isolated_as(&[User::Unprivileged], soak);
}

fn soak() {
    allow_many_descriptors();
    let ((postern, target), origin) = (crate::ssh::with_target(), Origin::start());
    let server = Server::start();
    postern.sh("cp -r .ssh ~").ok();
    postern.write_settings(SETTINGS);
    postern.apply(POLICY);
    add_credential(&postern, &origin);
    add_database(&postern, &server);
    let seconds =
        std::env::var("POSTERN_TEST_SOAK_SECONDS").map_or(size(0, 1800), |text| text.parse().unwrap());
    let (length, began) = (Duration::from_secs(seconds.into()), Instant::now());

    let (gauge, mut samples) = (Gauge::start(postern.gateway_pid()), Vec::new());
    while samples.len() < 6 || began.elapsed() < length {
        let round = samples.len();
        for (agent, options) in AGENTS.into_iter().enumerate() {
            work(&postern, &origin, &format!("r{round}-{agent}"), options);
        }
        // Most epochs are long, so that a lock cannot hide what piles up within one.
        if round % 20 == 1 {
            postern.cli("lock").ok();
            postern.person("unlock").ok();
        }
        postern.apply(&format!(
            "{POLICY}\nforbid (principal, action == Action::\"http\", resource) when {{ context.path == \"/never/{round}\" }};"
        ));
        until("all to be closed", || {
            origin.open_streams() + target.open_connections() + server.connections("true") == 0
        });
        samples.push(Usage::of(postern.gateway_pid()));
    }

    let (count, third) = (samples.len(), samples.len() / 3);
    let [early, middle, late] =
        [0..third, third..count - third, count - third..count].map(|part| Usage::median(&samples[part]));
    println!(
        "soak: {} s, {} agents, {} HTTP requests, {} SSH connections",
        began.elapsed().as_secs(),
        count * AGENTS.len(),
        origin.request_count(),
        target.connections()
    );
    println!(
        "  first third: {early}\n  second third: {middle}\n  last third: {late}\n  peak: {}",
        gauge.peak()
    );
    // A short run ends while the gateway is still warming up.
    assert!(late.memory <= early.memory + (size(24, 4) << 10));
    assert!(late.descriptors <= early.descriptors + 4 && late.threads <= early.threads + size(16, 4));
    postern.cli("lock").ok();
    postern.cli("audit verify").ok();
    assert_all_on_record(&postern, &requests_at(&origin), "  requests");
    assert_all_on_record(&postern, &statements_at(&server), "  statements");
}
