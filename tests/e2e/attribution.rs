//! Which process is calling, and which is the root of its session.

use crate::harness::*;

fn real_path(postern: &Postern, program: &str) -> String {
    postern.sh(&format!("realpath $(command -v {program})")).ok().trim().to_owned()
}

#[test]
fn five_hundred_short_processes_are_each_attributed_rightly() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let each = format!("exec curl -sSf -o /dev/null --cacert home/ca.pem {}/$$", origin.url(""));
    agent.sh(&format!("seq 500 | xargs -P 4 -n 1 sh -c '{each}'")).ok();
    let log = postern.log();
    let calls = log.all("call.requested");
    assert_eq!(calls.len(), 500);
    assert!(calls.iter().all(|call| call["path"] == format!("/{}", call["caller"]["pid"])));
    let root = &log.one("session.opened")["process"];
    assert_eq!(
        (&root["pid"], text(&root["path"])),
        (&json!(agent.pid), real_path(&postern, "python3").as_str())
    );
}

#[test]
fn identity_comes_from_the_kernel_and_not_from_a_name() {
    let (postern, origin) = Postern::with_api("");
    let (agent, url) = (postern.agent("--allow api"), origin.url("/"));
    agent.sh(&format!("ln -s /usr/bin/curl git && ./git -sSf {url} && (exec -a npm curl -sSf {url})")).ok();
    agent.sh(&format!("cp /usr/bin/curl gone; exec 3<gone; rm gone; /proc/self/fd/3 -sSf {url}")).ok();
    let log = postern.log();
    let callers: Vec<_> = log.all("call.requested").iter().map(|call| &call["caller"]).collect();
    let gone = postern.path("gone").display().to_string();
    assert_eq!(
        callers.iter().map(|caller| text(&caller["path"])).collect::<Vec<_>>(),
        ["/usr/bin/curl", "/usr/bin/curl", &gone]
    );
    let digest = postern.sh("sha256sum /usr/bin/curl").ok();
    assert!(callers.iter().all(|caller| digest.starts_with(text(&caller["sha256"]))));
}

#[test]
fn with_only_the_variables_the_caller_is_its_own_root() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.bare_agent();
    for _ in 0..2 {
        let call = agent.curl(&origin.url("/"));
        assert_eq!(postern.approve()["root"]["pid"], call.pid());
        call.reply().ok();
    }
    assert_eq!(postern.log_with(2, "session.ended").field("session.opened", "rooted_by"), ["caller"; 2]);
}

#[test]
fn the_outermost_listed_agent_is_the_root_up_to_the_nearest_run() {
    let (postern, origin) = Postern::with_api("[sessions]\nagents = [\"agent.py\", \"curl\"]");
    let agent = postern.bare_agent();
    let call = agent.curl(&origin.url("/"));
    let card = postern.approve();
    assert_eq!((&card["root"]["pid"], &card["caller"]["pid"]), (&json!(agent.pid), &json!(call.pid())));
    call.reply().ok();

    // A run below the agent starts afresh: it is a way to less authority, never to more.
    let nested = agent.sh(&format!("postern run --unconfined -- sh -c 'curl -sS {}; true'", origin.url("/")));
    assert_eq!(postern.deny()["root"]["path"], "/usr/bin/curl");
    assert_has(&nested.ok(), &["approval_denied"]);
}

#[test]
fn a_wrapper_may_exec_and_a_tool_in_the_background_stays_in_the_session() {
    let (postern, origin) = Postern::with_api("");
    let agent = Agent::start(
        &postern,
        postern.command(
            "--passphrase-file passphrase run --allow api -- sh -c 'sleep 0.1; exec python3 agent.py'",
        ),
    );
    agent.curl(&origin.url("/")).reply().ok();
    agent.sh(&format!("(setsid sh -c 'sleep 0.3; curl -sS {} >orphan' &)", origin.url("/"))).ok();
    until("the orphan's call", || postern.read("orphan") == "ok");
    assert_eq!(postern.log().one("session.opened")["process"]["path"], real_path(&postern, "python3"));
}

#[test]
fn a_caller_that_cannot_be_inspected_is_refused() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let hidden = format!(
        "import ctypes; ctypes.CDLL(None).prctl(4, 0); print(ask(connect('{}'), 'GET', '/'))",
        origin.url("")
    );
    assert_eq!(agent.py(&hidden).ok(), "403 process_unidentified\n");
    assert_eq!(
        (postern.log().field("call.denied", "code"), origin.connections()),
        (vec!["process_unidentified"], 0)
    );
}

#[test]
fn a_program_that_is_changed_in_place_gets_a_new_digest() {
    let (postern, origin) = Postern::with_api("");
    let call = format!("./tool -sSf {}", origin.url("/"));
    // The byte is padding, and the file keeps its inode, its size and its time of modification.
    let change = "touch -r tool was; printf X | dd of=tool bs=1 seek=15 conv=notrunc; touch -r was tool";
    postern.agent("--allow api").sh(&format!("set -e; cp /usr/bin/curl tool; {call}; {change}; {call}")).ok();
    let log = postern.log();
    let [before, after] = log.all("call.requested")[..] else { panic!("{log:?}") };
    assert_ne!(before["caller"]["sha256"], after["caller"]["sha256"]);
}
