//! Desktop notifications, whose text stays text whoever chose it.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use postern_types::text::{printable, shorten};

const IS_MACOS: bool = cfg!(target_os = "macos");

/// The program that raises notifications. On macOS only an application bundle may raise them itself.
pub fn notifier() -> &'static Path {
    Path::new(if IS_MACOS { "/usr/bin/osascript" } else { "/usr/bin/notify-send" })
}

/// The script is fixed, and takes the texts as its arguments.
fn for_osascript(title: &str, text: &str) -> Vec<String> {
    let show = r#"display notification (item 2 of argv) with title (item 1 of argv) sound name "default""#;
    ["-e", "on run argv", "-e", show, "-e", "end run", "--", title, text].map(Into::into).into()
}

/// notify-send expands backslashes in the body, and the server reads markup there. Neither touches the title.
fn for_notify_send(title: &str, text: &str) -> Vec<String> {
    let body = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\\', r"\\");
    ["--app-name=Postern", "--", title, &body].map(Into::into).into()
}

/// The command that raises a notification.
pub fn notification(title: &str, text: &str) -> Command {
    let [title, text] = [title, text].map(|words| shorten(&printable(words), 240).into_owned());
    let mut command = Command::new(notifier());
    command.args(if IS_MACOS { for_osascript(&title, &text) } else { for_notify_send(&title, &text) });
    if !IS_MACOS {
        // A service may have no locale, and notify-send then refuses all but ASCII.
        command.env("LC_ALL", "C.UTF-8");
    }
    command
}

/// Shows a notification, or fails where there is no desktop. Dropping the future cancels the attempt.
pub async fn notify(title: &str, text: &str) -> io::Result<()> {
    let mut command = tokio::process::Command::from(notification(title, text));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_becomes_script_markup_or_an_option() {
        let text = r#"" & (beep) & "<a href='x'>\074"#;
        let arguments = for_osascript("-e", text);
        assert_eq!(arguments[..7], for_osascript("", "")[..7]);
        assert_eq!(arguments[6..], ["--", "-e", text]);
        assert_eq!(
            for_notify_send("-u", text)[1..],
            ["--", "-u", r#"" &amp; (beep) &amp; "&lt;a href='x'&gt;\\074"#]
        );
    }
}
