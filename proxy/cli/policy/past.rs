//! `postern policy replay` and `suggest`, which work from the log.

use std::path::Path;

use postern_audit::Filter;
use postern_gateway::Failure;
use postern_gateway::control::Operation;
use postern_gateway::inspect::workbench::{Change, Group, History, PastCall, Period, Replay, Setup};
use postern_policy::{Policies, Suggestion};
use postern_types::text::shorten;
use serde_json::{Value, json};

use super::args::Calls;
use super::files;
use crate::audit::insist_intact;
use crate::link::Link;
use crate::output::{self, count};

const CHANGES: [(Change, &str); 5] = [
    (Change::NewlyDenied, "Newly denied"),
    (Change::NewlyAllowed, "Newly allowed"),
    (Change::AskedMore, "Asked more"),
    (Change::AskedLess, "Asked less"),
    (Change::Uncertain, "Uncertain"),
];

/// Hands `each` the calls among the events that `operation` yields.
pub async fn read(
    link: &mut Link,
    operation: Operation,
    history: &mut History,
    mut each: impl FnMut(PastCall),
) -> Result<(), Failure> {
    let take = |text: &str| {
        history.push(serde_json::from_str(text).map_err(Failure::unable)?).into_iter().for_each(&mut each);
        Ok(())
    };
    insist_intact(&link.stream(operation, take).await?)?;
    history.rest().for_each(each);
    Ok(())
}

/// Returns how many calls had to be left out.
async fn read_period(link: &mut Link, calls: Calls, each: impl FnMut(PastCall)) -> Result<usize, Failure> {
    let Calls { session, since, until } = calls;
    let (filter, mut history) =
        (Filter { session, ..Filter::default() }, History::of(Period { since, until }));
    read(link, Operation::Log { filter, follow: false }, &mut history, each).await?;
    Ok(history.skipped)
}

async fn in_force(link: &mut Link) -> Result<Policies, Failure> {
    files::as_in_the_gate(&link.call::<Setup>(Operation::Policies).await?.files)
}

pub async fn replay(link: &mut Link, folder: &Path, calls: Calls, json: bool) -> Result<(), Failure> {
    let draft = files::as_in_the_gate(&files::read(folder)?)?;
    let in_force = in_force(link).await?;
    let mut replay = Replay::new(&in_force, &draft);
    let skipped = read_period(link, calls, |call| replay.add(call)).await?;
    if json {
        let counts = [("calls", replay.calls), ("unchanged", replay.unchanged), ("skipped", skipped)];
        let counts = counts.map(|(name, count)| (name, json!(count)));
        let groups =
            CHANGES.map(|(change, _)| (change.as_str(), json!(Vec::from_iter(replay.groups(change)))));
        output::json(&Value::from_iter(counts.into_iter().chain(groups)));
        return Ok(());
    }
    for (change, heading) in CHANGES {
        let calls: usize = replay.groups(change).map(|group| group.calls).sum();
        if calls > 0 {
            output::line(format!("{heading}: {}", count(calls, "call")));
        }
        replay.groups(change).for_each(print_group);
    }
    output::line(format!(
        "Replayed {} against the policies in force and the files in {}: {} unchanged.",
        count(replay.calls, "call"),
        folder.display(),
        replay.unchanged
    ));
    if skipped > 0 {
        output::line(format!(
            "Left out {} without facts: refused before policy was asked, or unattested.",
            count(skipped, "call")
        ));
    }
    Ok(())
}

fn print_group(Group { likeness, calls, sent, examples }: &Group) {
    let (host, rules) = (&likeness.host, likeness.rules.join(", "));
    output::line(format!(
        "  {host}: {} -> {}, {} ({sent} sent); {rules}",
        likeness.before,
        likeness.after,
        count(*calls, "call")
    ));
    if !likeness.masked.is_empty() {
        output::line(format!(
            "    uncertain: a rule looks at {}, which the log has masked",
            likeness.masked.join(" and ")
        ));
    }
    examples.iter().for_each(|example| {
        output::line(format!("    {}  {}", example.call_id, shorten(&example.call, 160)))
    });
}

pub async fn suggest(link: &mut Link, calls: Calls, json: bool) -> Result<(), Failure> {
    let (in_force, mut suggestion, mut sent) = (in_force(link).await?, Suggestion::default(), 0);
    let add = |call: PastCall| {
        call.add_to(&mut suggestion, &in_force);
        sent += usize::from(call.sent_under.is_some());
    };
    let skipped = read_period(link, calls, add).await?;
    if sent == 0 {
        return Err(Failure::refused("the log has no call that was sent in that session or period"));
    }
    if json {
        output::json(&json!({ "calls": sent, "skipped": skipped, "cedar": suggestion.to_cedar() }));
    } else {
        output::lines(&suggestion.to_cedar());
        output::note(format!("drafted from {}; try it with `postern policy replay`", count(sent, "call")));
    }
    Ok(())
}
