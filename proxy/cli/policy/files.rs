//! `postern policy check` and `test`, which need nothing but a folder.

use std::path::Path;

use postern_daemon::CommandError;
use postern_daemon::config::{PolicyFolder, managed_policies, read_policies};
use postern_policy::{Policies, Problem, RequiredApproval};
use postern_workbench::{Cases, TestReport};
use serde_json::json;

use super::print::print_rules;
use crate::output::{self, count};

/// The name and text of each policy file.
pub type ConfigFiles = Vec<(String, String)>;

/// Tells the person about each file that looks like a policy and is not used.
pub fn read(folder: &Path) -> Result<ConfigFiles, CommandError> {
    let PolicyFolder { files, skipped } = read_policies(folder)?;
    for sentence in skipped {
        output::note(sentence);
    }
    if files.is_empty() {
        return Err(CommandError::refused(format!(
            "there is no .cedar file in {}, so every call would be denied",
            folder.display()
        )));
    }
    Ok(Vec::from_iter(files))
}

fn compile(files: &ConfigFiles) -> Result<Policies, Vec<Problem>> {
    Policies::compile(files.iter().map(|(name, text)| (name.as_str(), text.as_str())))
}

fn invalid(problems: Vec<Problem>) -> CommandError {
    let each: String = problems.iter().map(|problem| format!("{problem}\n")).collect();
    CommandError::refused(format!("{each}{}", count(problems.len(), "problem")))
}

/// The files as the gate would have them: together with any managed policies.
pub fn as_in_the_gate(files: &ConfigFiles) -> Result<Policies, CommandError> {
    let own = compile(files).map_err(invalid)?;
    Ok(match managed_policies()? {
        Some(managed) => own.with_managed(&managed),
        None => own,
    })
}

pub fn check(folder: &Path, strict: bool, json: bool) -> Result<(), CommandError> {
    let files = read(folder)?;
    let compiled = compile(&files);
    let problems = compiled.as_ref().err().map_or(&[][..], Vec::as_slice);
    let warnings = compiled.as_ref().map(Policies::warnings).unwrap_or_default();
    if json {
        let names: Vec<_> = files.iter().map(|(name, _)| name).collect();
        output::json(
            &json!({ "valid": compiled.is_ok(), "files": names, "problems": problems, "warnings": warnings }),
        );
    } else {
        problems.iter().for_each(|problem| output::lines(&problem.to_string()));
        warnings.iter().for_each(|warning| output::lines(&format!("warning: {warning}")));
        if let Ok(policies) = &compiled {
            output::line(format!(
                "Valid: {} in {}.",
                count(policies.count(), "rule"),
                count(files.len(), "file")
            ));
        }
    }
    let found = match (problems.len(), warnings.len()) {
        (problems @ 1.., _) => count(problems, "problem"),
        (_, warnings @ 1..) if strict => count(warnings, "warning"),
        _ => return Ok(()),
    };
    Err(CommandError::refused(format!("{found} in {}", folder.display())))
}

pub fn test(folder: &Path, strict: bool, json: bool) -> Result<(), CommandError> {
    let policies = compile(&read(folder)?).map_err(invalid)?;
    let found = Cases::find(folder)?;
    for sentence in &found.skipped {
        output::note(sentence);
    }
    let report = TestReport::of(&policies, &Cases::read(&found)?.map_err(invalid)?);
    let TestReport { cases, untouched } = &report;
    if cases.is_empty() {
        return Err(CommandError::refused(format!(
            "there is no case in {}; put lines such as `GET https://example.com/ needs: session` in a .cases file",
            folder.display()
        )));
    }
    let failed: Vec<_> = cases.iter().filter(|case| !case.passed).collect();
    if json {
        let passed = cases.len() - failed.len();
        output::json(
            &json!({ "passed": passed, "failed": failed.len(), "untouched": untouched, "cases": cases }),
        );
    } else {
        for case in &failed {
            let by = case.expected_rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
            output::line(format!("{}:{}: {}", case.file, case.line, case.found.call));
            output::line(format!(
                "  expected {}{by}, found {}",
                case.expected,
                RequiredApproval::name_or_denied(case.found.requirement.needs)
            ));
            print_rules(&case.found.requirement);
        }
        for rule in untouched {
            output::line(format!("{}:{}: no case touches {}", rule.file, rule.line, rule.name));
        }
        output::line(format!("{} of {} passed.", cases.len() - failed.len(), count(cases.len(), "case")));
    }
    match (failed.len(), untouched.len()) {
        (failed @ 1.., _) => Err(CommandError::refused(format!("{} failed", count(failed, "case")))),
        (_, untouched @ 1..) if strict => {
            Err(CommandError::refused(format!("no case touches {}", count(untouched, "rule"))))
        }
        _ => Ok(()),
    }
}
