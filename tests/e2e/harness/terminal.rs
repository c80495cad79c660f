//! A real terminal: tmux, on a socket of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{Mode, OFlags, open};
use rustix::termios::{Action, tcflow};

use super::{PASSPHRASE, Postern, Ran, eventually};

static TERMINALS: AtomicUsize = AtomicUsize::new(0);

pub struct Terminal<'a> {
    postern: &'a Postern,
    socket: String,
}

impl<'a> Terminal<'a> {
    /// Runs `command` at 100 by 30, and then says how it ended.
    pub fn open(postern: &'a Postern, command: &str) -> Self {
        let terminal =
            Self { postern, socket: format!("tmux-{}.sock", TERMINALS.fetch_add(1, Ordering::Relaxed)) };
        let script = format!("{command}; echo \"ended with $?\"; sleep 600");
        terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "30", "bash", "-c", &script]).ok();
        terminal
    }

    /// Runs `postern approvals`, and gives it the passphrase.
    pub fn console(postern: &'a Postern) -> Self {
        let terminal = Self::open(postern, "postern approvals");
        terminal.type_secret("Passphrase:", PASSPHRASE);
        terminal.shows("q quit");
        terminal
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]).ok();
    }

    /// The screen without what has scrolled off it.
    pub fn visible(&self) -> String {
        self.tmux(&["capture-pane", "-p"]).ok()
    }

    fn tmux(&self, arguments: &[&str]) -> Ran {
        self.postern
            .program("tmux")
            .env("SHELL", "/bin/bash")
            .args(["-u", "-f", "/dev/null", "-S", &self.socket])
            .args(arguments)
            .output()
            .unwrap()
            .into()
    }

    /// Returns one of tmux's format variables.
    pub fn property(&self, name: &str) -> String {
        self.tmux(&["display-message", "-p", &format!("#{{{name}}}")]).ok().trim().to_owned()
    }

    fn device(&self) -> String {
        self.property("pane_tty")
    }

    /// Returns the text with its history and its colours, the cursor and the modes.
    pub fn state(&self) -> String {
        let modes = "#{cursor_x},#{cursor_y} cursor #{cursor_flag} alternate #{alternate_on} origin #{origin_flag} \
                     margins #{scroll_region_upper}-#{scroll_region_lower} wrap #{wrap_flag} insert #{insert_flag} \
                     mouse #{mouse_button_flag}#{mouse_sgr_flag} keys #{keypad_cursor_flag}";
        self.tmux(&["capture-pane", "-p", "-e", "-S", "-", ";", "display-message", "-p", modes]).ok()
    }

    /// Records what is written to the terminal in the file `name`, and returns a function that reads it.
    pub fn record(&self, name: &'a str) -> impl Fn() -> String {
        self.postern.write(name, "");
        self.tmux(&["pipe-pane", &format!("cat >>{}", self.postern.path(name).display())]).ok();
        || self.postern.read(name)
    }

    /// Blocks whoever writes to it, as a slow link does, while `meanwhile` runs.
    pub fn stalled(&self, meanwhile: impl FnOnce()) {
        let device =
            open(self.device(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        tcflow(&device, Action::OOff).unwrap();
        meanwhile();
        tcflow(&device, Action::OOn).unwrap();
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J", "-S", "-"]).ok()
    }

    /// Returns the screen once it shows `words`.
    #[track_caller]
    pub fn shows(&self, words: &str) -> String {
        eventually(words, || Some(self.screen()).filter(|screen| screen.contains(words)))
    }

    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]).ok();
    }

    /// Waits until the card in view takes an answer.
    #[track_caller]
    pub fn settle(&self) {
        super::until("the card to settle", || {
            let is_footer = |line: &str| line.contains(", q quit") || line.contains(", q later");
            self.screen().lines().any(|line| is_footer(line) && !line.contains("One moment"))
        });
    }

    #[track_caller]
    pub fn answer(&self, key: &str) {
        self.settle();
        self.press(key);
    }

    /// Types a line at the prompt `words`, once the terminal has stopped showing what is typed.
    #[track_caller]
    pub fn type_secret(&self, words: &str, line: &str) {
        self.shows(words);
        let device = self.device();
        super::until("echo to be off", || {
            self.postern.sh(&format!("stty -a -F {device}")).ok().contains(" -echo ")
        });
        self.type_line(line);
    }

    pub fn type_line(&self, line: &str) {
        self.type_text(&format!("{line}\r"));
    }

    pub fn type_text(&self, text: &str) {
        self.tmux(&["send-keys", "-l", text]).ok();
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the terminal showed:\n{}", self.tmux(&["capture-pane", "-p"]).stdout);
        }
        self.tmux(&["kill-server"]);
    }
}
