//! The name, the risk and the sentence of each call in `naming.txt`, as `postern policy test` finds them.

use std::collections::BTreeSet;

use crate::harness::*;

/// Returns the calls of the table, each with what is expected of it. An indented line continues the one before.
fn table() -> Vec<(String, String)> {
    let text = include_str!("naming.txt").replace("\n    ", " ");
    let rows = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| row.split_once(" => ").unwrap()).map(|(call, found)| (call.into(), found.into())).collect()
}

/// Describes a case's operations, and the sentence that follows its call in parentheses if `with_sentence` is set.
fn describe(case: &Value, with_sentence: bool) -> String {
    let operations = case["facts"].as_array().unwrap().iter().map(|facts| &facts["context"]["operation"]);
    let operations: BTreeSet<_> = operations
        .map(|operation| format!("{} {}", text(&operation["risk"]), text(&operation["name"])))
        .collect();
    let operations = Vec::from_iter(operations).join(" + ");
    match text(&case["call"]).strip_suffix(')').and_then(|call| call.split_once(" (")) {
        Some((_, sentence)) if with_sentence => format!("{operations}: {sentence}"),
        None if with_sentence => format!("{operations}:"),
        _ => operations,
    }
}

#[test]
fn each_call_of_the_table_has_its_name_and_risk() {
    let (postern, table) = (Postern::unborn(""), table());
    postern.sh("mkdir rules").ok();
    postern.write("rules/all.cedar", "permit (principal, action, resource);");
    postern.write(
        "rules/all.cases",
        &table.iter().map(|(call, _)| format!("{call} needs: none\n")).collect::<String>(),
    );
    let report = postern.cli("policy test --json rules");
    assert_ne!(report.stdout, "", "{report:#?}");
    let report = report.json().remove(0);
    let cases = report["cases"].as_array().unwrap();
    assert_eq!(cases.len(), table.len());

    let mut mistakes = String::new();
    for ((call, expected), case) in table.iter().zip(cases) {
        let found = describe(case, expected.contains(": ") || expected.ends_with(':'));
        if found != *expected {
            mistakes += &format!("{call}\n  expected {expected}\n     found {found}\n");
        }
    }
    assert!(mistakes.is_empty(), "{mistakes}");
}
