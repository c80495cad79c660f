//! A file of cases runs, or its problems name lines that it has. Running it also drives the gate's readers.
#![no_main]

use std::sync::LazyLock;

use postern_policy::Policies;
use postern_workbench::{Cases, TestReport};

static NONE: LazyLock<Policies> = LazyLock::new(|| Policies::compile([]).ok().unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Cases::parse("a.cases", text) {
        Ok(cases) => assert!(
            TestReport::of(&NONE, &[cases], &Default::default()).cases.iter().all(|case| case
                .found
                .requirement
                .needs
                .is_none())
        ),
        Err(problems) => {
            assert!(problems.iter().all(|problem| problem.line <= text.split(['\n', '\r']).count()))
        }
    }
});
