//! Desktop notifications, on a bus of the test's own.

use std::process::Stdio;

use crate::harness::*;

const BUS: &str = r#"<busconfig><listen>unix:path=bus</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#;

#[test]
fn a_prompt_raises_a_notification_and_markup_in_one_stays_text() {
    let (postern, origin) = (Postern::initialised(""), Origin::start());
    let address = format!("unix:path={}", postern.path("bus").display());
    let start = |program, arguments: &[&str], ready| {
        let mut command = postern.program(program);
        command.args(arguments).env("DBUS_SESSION_BUS_ADDRESS", &address).stderr(Stdio::null());
        Started::until(&mut command, program, || postern.path(ready).exists())
    };
    postern.write("bus.conf", BUS);
    postern.write("notifications.py", include_str!("notifications.py"));
    let _bus = start("dbus-daemon", &["--config-file=bus.conf", "--nofork"], "bus");
    postern.connect_to("bus");
    let _server = start("/usr/bin/python3", &["notifications.py"], "notifications");
    let shown = |index: usize| {
        eventually("a notification", || postern.sh("cat notifications").json().get(index).cloned())
    };

    postern.serve_with(&[("DBUS_SESSION_BUS_ADDRESS", &address)]);
    postern.person("unlock").ok();
    let agent = postern.agent("");
    agent.curl(&origin.url("/"));
    assert_eq!(shown(0)[0], "Postern");
    assert_has(&shown(0).to_string(), &["postern approvals"]);

    let mut command = postern_os::notification("-u <b>", "<a href='x'>é</a> &amp; \\074b>\n");
    assert!(command.env("DBUS_SESSION_BUS_ADDRESS", &address).status().unwrap().success());
    assert_eq!(
        shown(1),
        json!(["Postern", "-u <b>", r"&lt;a href='x'&gt;é&lt;/a&gt; &amp;amp; \074b&gt;\n"])
    );
}
