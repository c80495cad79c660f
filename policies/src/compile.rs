//! Parsing and validating policy files.

use std::collections::HashSet;

use cedar_policy::{Policy, PolicyId, PolicySet, ValidationMode};

use crate::problem::{Problem, SourceFile};
use crate::rule::{CompiledRule, MANAGED_PREFIX, Rule};
use crate::schema::{MAX_DEPTH, STACK_BYTES, VALIDATOR};

/// Returns the rules with the validator's warnings, or else every error that was found.
pub(crate) fn compile_files(
    files: &[(String, String)],
) -> Result<(Vec<CompiledRule>, Vec<Problem>), Vec<Problem>> {
    let mut compiler = Compiler::default();
    stacker::grow(STACK_BYTES, || {
        for (name, text) in files {
            compiler.add_file(&SourceFile::new(name, text));
        }
    });
    if compiler.errors.is_empty() { Ok((compiler.rules, compiler.warnings)) } else { Err(compiler.errors) }
}

/// `Policy::annotation` would start Cedar's parser for the key each time.
fn annotation<'a>(policy: &'a Policy, key: &str) -> Option<&'a str> {
    policy.annotations().find(|(name, _)| *name == key).map(|(_, value)| value)
}

#[derive(Default)]
struct Compiler {
    rules: Vec<CompiledRule>,
    names: HashSet<String>,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
}

impl Compiler {
    fn add_file(&mut self, file: &SourceFile<'_>) {
        let parsed = match PolicySet::from_str_with_depth_limit(file.text, MAX_DEPTH) {
            Ok(parsed) => parsed,
            Err(errors) => {
                self.errors.extend(errors.iter().map(|error| file.problem_from(error, 0)));
                return;
            }
        };
        if let Some(template) = parsed.templates().next() {
            let help = "Postern links no templates, so it would never apply; name the principal or resource";
            let offset = file.text.find(&template.to_string()).unwrap_or(0);
            self.errors.push(file.problem_at(offset, "this policy is a template".into(), Some(help.into())));
            return;
        }
        // Cedar numbers a file's policies in order and keeps the text of each, which is how their lines are found.
        let mut searched = 0;
        let mut errors = Vec::new();
        for policy in (0..).map_while(|index| parsed.policy(&PolicyId::new(format!("policy{index}")))) {
            let source = policy.to_string();
            let offset =
                searched + file.text.get(searched..).and_then(|rest| rest.find(&source)).unwrap_or(0);
            searched = offset + source.len();
            errors.extend(self.add_policy(file, offset, policy));
        }
        errors.sort_by(|a, b| (a.line, &a.message).cmp(&(b.line, &b.message)));
        errors.dedup();
        self.errors.extend(errors);
    }

    /// Adds the policy that starts at `offset`, and returns its errors.
    fn add_policy(&mut self, file: &SourceFile<'_>, offset: usize, policy: &Policy) -> Vec<Problem> {
        let line = file.line_at(offset);
        let mut location = format!("{}:{line}", file.name);
        if self.names.contains(&location) {
            location = format!("{location}+{offset}");
        }
        let name = annotation(policy, "id").map_or(location, str::to_owned);
        let policy = policy.new_id(PolicyId::new(&name));

        let alone = PolicySet::from_policies([policy.clone()]).unwrap_or_default();
        let validation = VALIDATOR.validate(&alone, ValidationMode::Strict);
        self.warnings
            .extend(validation.validation_warnings().map(|warning| file.problem_from(warning, offset)));
        let mut errors: Vec<_> =
            validation.validation_errors().map(|error| file.problem_from(error, offset)).collect();
        let mut reject =
            |message, help: &str| errors.push(file.problem_at(offset, message, Some(help.into())));
        if name.to_lowercase().contains(MANAGED_PREFIX) {
            let help = "Postern itself puts that before the names of rules from the managed folder";
            reject(format!("the name `{name}` has `{MANAGED_PREFIX}` in it"), help);
        }
        if !self.names.insert(name.clone()) {
            let help = "the log names policies by their @id, so each needs its own";
            reject(format!("another policy has the id `{name}`"), help);
        }
        if validation.validation_passed() {
            let reason = annotation(&policy, "reason").map(str::to_owned);
            match CompiledRule::new(Rule { name, file: file.name.to_owned(), line, reason }, policy) {
                Ok(compiled) => self.rules.push(compiled),
                Err(error) => reject(error.to_string(), "write it in a simpler way"),
            }
        }
        errors
    }
}
