//! A working day in small: agents come and go, over HTTP and SSH, between changes of policy and locks.

use std::time::{Duration, Instant};

use super::*;

const SETTINGS: &str = r#"
[network]
extra_roots = ["root.pem"]
hosts = { "api.test" = "127.0.0.1", "h.test" = "127.0.0.1" }"#;
const AGENTS_A_ROUND: u32 = 2;

/// An agent's life, which ends with a stream and a prompt still open.
fn work(postern: &Postern, origin: &Origin, name: &str) {
    let (mut agent, url, calls) = (postern.agent(""), origin.url(""), size(3, 40));
    let stream = agent.curl(&format!("{url}/stream"));
    let jobs = [
        format!("curl -sSf --http1.1 -d x '{url}/{name}/[1-{calls}]'"),
        format!("curl -sSf --parallel '{url}/echo?[1-{calls}]' '{url}/large?{}' | wc -c", size(0, 2)),
        format!("curl -sS https://{name}.test/denied | grep policy_denied"),
        format!("curl -sS -d x {url}/die?{name} | grep upstream_failed"),
        "head -c 100000 /dev/zero | ssh box cat | wc -c | grep 100000".into(),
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
    allow_many_descriptors();
    let ((postern, target), origin) = (crate::ssh::with_target(), Origin::start());
    postern.write_settings(SETTINGS);
    postern.apply(POLICY);
    add_credential(&postern, &origin);
    let seconds =
        std::env::var("POSTERN_TEST_SOAK_SECONDS").map_or(size(0, 1800), |text| text.parse().unwrap());
    let (length, began) = (Duration::from_secs(seconds.into()), Instant::now());

    let (gauge, mut samples) = (Gauge::start(postern.gateway_pid()), Vec::new());
    while samples.len() < 6 || began.elapsed() < length {
        let (round, round_began) = (samples.len(), Instant::now());
        (0..AGENTS_A_ROUND).for_each(|agent| work(&postern, &origin, &format!("r{round}-{agent}")));
        // Most epochs are long, so that a lock cannot hide what piles up within one.
        if round % 20 == 1 {
            postern.cli("lock").ok();
            postern.person("unlock").ok();
        }
        postern.apply(&format!(
            "{POLICY}\nforbid (principal, action == Action::\"http\", resource) when {{ context.path == \"/never/{round}\" }};"
        ));
        until("all to be closed", || origin.open_streams() + target.open_connections() == 0);
        // At work for a tenth of the time, so that it can run beside other things.
        std::thread::sleep((round_began.elapsed() * 9).min(length.saturating_sub(began.elapsed())));
        samples.push(Usage::of(postern.gateway_pid()));
    }

    let (count, third) = (samples.len(), samples.len() / 3);
    let [early, middle, late] =
        [0..third, third..count - third, count - third..count].map(|part| Usage::median(&samples[part]));
    println!(
        "soak: {} s, {} agents, {} HTTP requests, {} SSH connections",
        began.elapsed().as_secs(),
        count as u32 * AGENTS_A_ROUND,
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
    postern.cli("audit verify").ok();
}
