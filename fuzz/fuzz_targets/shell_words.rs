//! No command that a shell would split or expand is simple, and no git service goes unnoticed.
#![no_main]

use std::sync::LazyLock;

use postern_inspect::Endpoints;
use postern_inspect::operations::UserTable;
use postern_policy::Policies;
use postern_workbench::CallSpec;

static NONE: LazyLock<Policies> = LazyLock::new(|| Policies::compile([]).ok().unwrap());

libfuzzer_sys::fuzz_target!(|command: &str| {
    let Ok(call) = CallSpec::parse(&["ssh", "me@a.test", command].map(String::from)) else { return };
    for facts in call.explain(&NONE, None, &Endpoints::default(), &UserTable::default()).facts {
        let (context, command) = (&facts["context"], facts["context"]["command"].as_str().unwrap());
        assert_eq!(context["simple"] == true, context["program"] != "");
        assert!(context["simple"] == false || !command.contains([';', '|', '&', '$', '`', '<', '>', '\n']));
        assert!(context["git"].is_object() || !command.contains("receive-pack"));
    }
});
