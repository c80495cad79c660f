//! A home of its own for each test, and the gateway in it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use super::origin::ROOT;
use super::watchdog::Watchdog;
use super::{Agent, BINARY, Origin, Ran, Started, clean_command, eventually, free_port, signal, size, text};

pub const PASSPHRASE: &str = "correct horse battery";
pub const SECRET: &str = "sk-9f/Zq+7x=Lm0Tt4Vb";

const SETTINGS: &str = r#"
[network]
private_hosts = ["api.test", "other.test", "127.0.0.1", "::1"]
extra_roots = ["root.pem"]

[network.hosts]
"api.test" = "127.0.0.1"
"other.test" = "127.0.0.1"
"intranet.test" = "127.0.0.1"
"#;

pub struct Postern {
    pub folder: TempDir,
    gateway: RefCell<Option<Child>>,
    /// What keeps the namespace that all commands run in, if there is one.
    namespace: Option<Started>,
    _watchdog: Watchdog,
}

impl Postern {
    /// A home with settings, and nothing else yet. `settings` are added to what every test needs.
    pub fn unborn(settings: &str) -> Self {
        let _unprivileged = &*BINARY;
        let postern = Self {
            folder: tempfile::tempdir().unwrap(),
            gateway: None.into(),
            namespace: None,
            _watchdog: Watchdog::after(Duration::from_mins(size(10, 120).into())),
        };
        fs::create_dir_all(postern.path("home/policies")).unwrap();
        postern.write("passphrase", &format!("{PASSPHRASE}\n"));
        postern.write("home/root.pem", &ROOT.certificate);
        postern.write_settings(settings);
        postern
    }

    /// Moves the home to a file system of this size, which only this test's commands see.
    pub fn on_small_disk(mut self, megabytes: u32) -> Self {
        let mount = format!("mount -t tmpfs -o size={megabytes}m,mode=700 tmpfs home");
        self.namespace =
            Some(Started::namespace(&self, &format!("cp -a home seed && {mount} && cp -a seed/* home")));
        self
    }

    pub fn initialised(settings: &str) -> Self {
        let postern = Self::unborn(settings);
        postern.person("init").ok();
        postern
    }

    /// Running and unlocked.
    pub fn with(settings: &str) -> Self {
        let postern = Self::initialised(settings);
        postern.serve();
        postern.person("unlock").ok();
        postern
    }

    /// Running and unlocked, with the bearer credential `api` for a new server.
    pub fn with_api(settings: &str) -> (Self, Origin) {
        let (postern, origin) = (Self::with(settings), Origin::start());
        postern.add("api", &format!("--url {} --bearer --env API_TOKEN", origin.url("")), SECRET);
        (postern, origin)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Waits for a server at this socket. Its file is there before it listens.
    #[track_caller]
    pub fn connect_to(&self, name: &str) -> UnixStream {
        eventually(name, || UnixStream::connect(self.path(name)).ok())
    }

    pub fn write_settings(&self, settings: &str) {
        // With no listed agents, the tests pass when a coding agent runs them.
        let agents = if settings.contains("[sessions]") { "" } else { "[sessions]\nagents = []\n" };
        let network = if settings.contains("[network]") { "" } else { SETTINGS };
        self.write("home/config.toml", &format!("{settings}\n{agents}{network}"));
    }

    /// Puts `rules` in force beside the shipped policy.
    pub fn apply(&self, rules: &str) {
        self.write("home/policies/test.cedar", rules);
        self.person("apply").ok();
    }

    pub fn program(&self, program: &str) -> Command {
        let folder = self.folder.path();
        let mut command = clean_command(if self.namespace.is_some() { "nsenter" } else { program }, folder);
        if let Some(keeper) = &self.namespace {
            command.args([
                "-t",
                &keeper.0.id().to_string(),
                "-U",
                "-m",
                "--preserve-credentials",
                "env",
                "-C",
            ]);
            command.arg(folder).arg(program);
        }
        command.env("POSTERN_HOME", self.path("home"));
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY.to_str().unwrap());
        command.args(super::isolation::unconfined_unless_isolated(shlex::split(arguments).unwrap()));
        command
    }

    /// A shell command outside any agent.
    pub fn sh(&self, script: &str) -> Ran {
        self.program("bash").args(["-c", script]).output().unwrap().into()
    }

    /// Runs `postern` without the passphrase.
    pub fn cli(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs `postern` with the passphrase file.
    pub fn person(&self, arguments: &str) -> Ran {
        self.person_with(arguments, "")
    }

    pub fn person_with(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut command = self.command(&format!("--passphrase-file passphrase {arguments}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap().into()
    }

    pub fn add(&self, label: &str, arguments: &str, secret: &str) {
        self.person_with(&format!("credential add {label} {arguments}"), format!("{secret}\n")).ok();
    }

    pub fn serve(&self) {
        self.serve_with(&[]);
    }

    pub fn serve_with(&self, variables: &[(&str, &str)]) {
        self.serve_through("env", variables);
    }

    /// With clocks that libfaketime's `variables` set.
    pub fn serve_with_faketime(&self, variables: &[(&str, &str)]) {
        let library = self.sh("faketime -m -f +0 printenv LD_PRELOAD").ok();
        self.serve_with(&[variables, &[("LD_PRELOAD", library.trim())]].concat());
    }

    /// `wrapper` is a command line that execs its arguments. A gateway comes back on the port that it had,
    /// so that its agents find it again.
    pub fn serve_through(&self, wrapper: &str, variables: &[(&str, &str)]) {
        let known = self.read("address");
        let mut words = wrapper.split(' ');
        let mut command = self.program(words.next().unwrap());
        command.args(words).arg(&*BINARY).args(["serve", "--listen"]);
        command.arg(if known.is_empty() { own_address() } else { known });
        let diagnostics = File::options().create(true).append(true).open(self.path("diagnostics")).unwrap();
        let mut child = command.envs(variables.iter().copied()).stderr(diagnostics).spawn().unwrap();
        let status = eventually("the gateway to answer", || {
            assert!(child.try_wait().unwrap().is_none(), "{}", self.read("diagnostics"));
            self.cli("status --json").json().pop()
        });
        self.write("address", text(&status["proxy"]));
        self.gateway.replace(Some(child));
    }

    pub fn gateway_pid(&self) -> u32 {
        self.gateway.borrow().as_ref().unwrap().id()
    }

    /// Makes each of the gateway's writes to a file fail, or work again.
    pub fn break_disk(&self, is_broken: bool) {
        let limit = Rlimit { current: is_broken.then_some(0), maximum: None };
        prlimit(Pid::from_raw(self.gateway_pid().cast_signed()), Resource::Fsize, limit).unwrap();
    }

    pub fn stop(&self, how: Signal) {
        let mut child = self.gateway.take().unwrap();
        signal(child.id(), how);
        assert_eq!(child.wait().unwrap().success(), how != Signal::KILL, "{}", self.read("diagnostics"));
    }

    pub fn restart(&self, how: Signal) {
        self.stop(how);
        self.serve();
        self.person("unlock").ok();
    }

    pub fn status(&self) -> Value {
        self.cli("status --json").json().remove(0)
    }

    /// An agent under `postern run` with these options.
    pub fn agent(&self, options: &str) -> Agent {
        let presence = if options.contains("--allow") { "--passphrase-file passphrase" } else { "" };
        Agent::start(self, self.command(&format!("run {presence} {options} -- python3 agent.py")))
    }

    /// An agent that has nothing but the variables of `postern env`.
    pub fn bare_agent(&self) -> Agent {
        let mut command = self.program("bash");
        command.args(["-c", "eval \"$(postern env)\"; exec python3 agent.py"]);
        Agent::start(self, command)
    }

    pub fn cards(&self) -> Vec<Value> {
        self.cli("approvals --json").json()
    }

    /// Waits for the one prompt that is to come.
    #[track_caller]
    pub fn card(&self) -> Value {
        let mut cards = eventually("a prompt", || Some(self.cards()).filter(|cards| !cards.is_empty()));
        assert_eq!(cards.len(), 1, "{cards:#?}");
        cards.remove(0)
    }

    /// Approves that prompt, and returns its card.
    #[track_caller]
    pub fn approve(&self) -> Value {
        let card = self.card();
        self.person(&format!("approve {}", text(&card["approval_id"]))).ok();
        card
    }

    /// Approves that prompt for reads and writes, and returns its card.
    #[track_caller]
    pub fn approve_writes(&self) -> Value {
        let card = self.card();
        self.person(&format!("approve --writes {}", text(&card["approval_id"]))).ok();
        card
    }

    #[track_caller]
    pub fn deny(&self) -> Value {
        let card = self.card();
        self.cli(&format!("deny {}", text(&card["approval_id"]))).ok();
        card
    }

    /// The id of the one live session.
    #[track_caller]
    pub fn session(&self) -> String {
        let sessions = self.cli("sessions --json").json();
        assert_eq!(sessions.len(), 1, "{sessions:#?}");
        text(&sessions[0]["session_id"]).to_owned()
    }

    #[track_caller]
    pub fn log(&self) -> Log {
        self.events("audit log")
    }

    #[track_caller]
    pub fn events(&self, command: &str) -> Log {
        let ran = self.person(&format!("{command} --json"));
        assert_eq!(ran.code, 0, "{ran:#?}");
        Log(ran.json())
    }

    /// The verdict on an export, on which the independent verifier must agree.
    #[track_caller]
    pub fn verify_export(&self, arguments: &str) -> Value {
        self.write("verify.py", include_str!("../../verify.py"));
        let ours = self.cli(&format!("audit verify --json {arguments}"));
        let theirs = self.sh(&format!("python3 verify.py {arguments}"));
        assert_eq!(ours.code, theirs.code, "{ours:#?} {theirs:#?}");
        let (ours, theirs) = (ours.json().remove(0), theirs.json().remove(0));
        for field in ["state", "first_bad_seq", "last_seq", "unattested", "identity"] {
            assert_eq!(ours[field], theirs[field], "{field} of {ours} and {theirs}");
        }
        ours
    }

    /// Waits for the log to have `count` such events.
    #[track_caller]
    pub fn log_with(&self, count: usize, event: &str) -> Log {
        eventually(event, || Some(self.log()).filter(|log| log.all(event).len() >= count))
    }
}

/// A loopback address of its own, so that no other test can take the port between two boots. The gate refuses
/// calls to that port at every loopback address, so it is one that no server is given.
fn own_address() -> String {
    format!("127.{}.{}.{}:{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255), free_port())
}

impl Drop for Postern {
    fn drop(&mut self) {
        match self.gateway.take() {
            Some(mut child) => drop((child.kill(), child.wait())),
            // One that `run` or `approvals` started in the background.
            None => self
                .cli("status --json")
                .json()
                .iter()
                .for_each(|status| signal(status["pid"].as_u64().unwrap() as u32, Signal::KILL)),
        }
        if std::thread::panicking() {
            eprintln!("the gateway said:\n{}", self.read("diagnostics"));
        }
    }
}

#[derive(Debug)]
pub struct Log(pub Vec<Value>);

impl Log {
    pub fn all(&self, event: &str) -> Vec<&Value> {
        self.0.iter().filter(|entry| entry["event"] == event).collect()
    }

    #[track_caller]
    pub fn one(&self, event: &str) -> &Value {
        let all = self.all(event);
        assert_eq!(all.len(), 1, "{event} in {:#?}", self.names());
        all[0]
    }

    /// One field of each such event.
    pub fn field(&self, event: &str, field: &str) -> Vec<&str> {
        self.all(event).into_iter().map(|entry| entry[field].as_str().unwrap_or_default()).collect()
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|entry| text(&entry["event"])).collect()
    }

    pub fn of_call(&self, id: &Value) -> Self {
        Self(self.0.iter().filter(|entry| entry["call_id"] == *id).cloned().collect())
    }

    pub fn text(&self) -> String {
        Value::from(self.0.clone()).to_string()
    }
}
