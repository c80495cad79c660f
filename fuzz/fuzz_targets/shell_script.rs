//! No command makes the search for its operations panic, and nothing that follows a destructive line hides it.
#![no_main]

use postern_inspect::operations::{UserTable, ssh};
use postern_policy::SshKind;
use postern_types::Risk;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let host = "a.test".parse().unwrap();
    let risk = |command: &str| {
        ssh(&host, SshKind::Exec, command, &[], &UserTable::default())
            .iter()
            .map(|operation| operation.risk)
            .max()
    };
    assert!(risk(text) >= Some(Risk::Write));
    assert_eq!(risk(&format!("rm -r a\n{text}")), Some(Risk::Destructive));
});
