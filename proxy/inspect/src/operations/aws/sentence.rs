//! Puts an AWS operation into words: `DeleteTable` becomes "Delete DynamoDB table orders".

use crate::operations::parameters::Parameters;
use crate::operations::{template, words};

/// These come before the verb, and say how an operation is done and not what it does.
const MODIFIERS: [&str; 2] = ["Admin", "Batch"];
/// The endings of the parameters that identify a resource.
const IDENTIFIER_ENDINGS: [&str; 5] = ["name", "identifier", "id", "url", "arn"];
/// These parameters identify a resource without such an ending.
const BARE_IDENTIFIERS: [&str; 3] = ["bucket", "cluster", "service"];

pub(super) fn sentence(title: &str, operation: &str, subject: Option<&str>) -> String {
    // Anything but a plain name is left as it is, since a token in it would not be masked once it was split.
    let is_plain = operation.matches(|c: char| !c.is_ascii_alphabetic()).count() <= 2;
    if !is_plain {
        return format!("Run the {title} operation {operation}");
    }
    let words = words::split(operation);
    let mut words = words.into_iter().skip_while(|word| MODIFIERS.contains(word));
    let mut sentence = format!("{} {title}", words.next().unwrap_or(operation));
    for word in words {
        let is_acronym = !word.bytes().any(|byte| byte.is_ascii_lowercase());
        sentence.push(' ');
        sentence.extend(word.chars().map(|c| if is_acronym { c } else { c.to_ascii_lowercase() }));
    }
    if let Some(subject) = subject {
        sentence.push(' ');
        sentence.push_str(&template::bounded(subject));
    }
    sentence
}

/// Returns what identifies the resource that an operation is named after: `TableName` for `DeleteTable`.
///
/// AWS ignores a parameter that it does not know, so each one that fits is shown, and none can hide the real one.
/// No other parameter is used, because the sentence is logged and a request may hold secrets and data.
pub(super) fn subject(operation: &str, parameters: &Parameters) -> Option<String> {
    let operation = operation.to_ascii_lowercase();
    let is_subject = |name: &str| {
        // A form numbers the items of a list, as in `InstanceId.1` and `AlarmNames.member.1`.
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches("member");
        let name = name.trim_end_matches('s');
        let mut resources = IDENTIFIER_ENDINGS.iter().filter_map(|ending| name.strip_suffix(ending));
        name != "url" && resources.any(|resource| operation.contains(resource))
            || BARE_IDENTIFIERS.contains(&name) && operation.ends_with(name)
    };
    let subjects = parameters.iter().filter(|parameter| is_subject(&parameter.name));
    let values: Vec<_> = subjects.filter_map(|parameter| parameter.value.as_deref()).collect();
    (!values.is_empty()).then(|| values.join(", "))
}
