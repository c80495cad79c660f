//! Puts an AWS operation into words: `DeleteTable` becomes "Delete DynamoDB table orders".

use crate::operations::parameters::Parameters;
use crate::operations::{template, words};

/// These come before the verb, and say how an operation is done and not what it does.
const MODIFIERS: [&str; 2] = ["Admin", "Batch"];
/// The endings of the parameters that identify a resource, from the most readable to the least.
const IDENTIFIER_ENDINGS: [&str; 6] = ["name", "identifier", "id", "url", "arn", ""];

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
/// No other parameter is used, because the sentence is logged and a request may hold secrets and data.
pub(super) fn subject(operation: &str, parameters: &Parameters) -> Option<String> {
    let operation = operation.to_ascii_lowercase();
    let rank = |name: &str| {
        // A form numbers the items of a list, as in `InstanceId.1` and `AlarmNames.member.1`.
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches("member");
        let name = name.trim_end_matches('s');
        (0..).zip(IDENTIFIER_ENDINGS).find_map(|(rank, ending): (usize, _)| {
            let resource = name.strip_suffix(ending)?;
            let is_subject = match ending {
                "" => ["bucket", "cluster", "service"].contains(&resource) && operation.ends_with(resource),
                _ => operation.contains(resource) && !(resource.is_empty() && ending == "url"),
            };
            is_subject.then_some((resource.is_empty(), rank, std::cmp::Reverse(resource.len())))
        })
    };
    let ranked =
        parameters.iter().filter_map(|parameter| Some((rank(&parameter.name)?, parameter.value.as_deref()?)));
    let ranked: Vec<_> = ranked.collect();
    let best = ranked.iter().map(|(rank, _)| *rank).min()?;
    let values: Vec<_> = ranked.iter().filter(|(rank, _)| *rank == best).map(|(_, value)| *value).collect();
    Some(values.join(", "))
}
