//! From a plan to the rules that need a mount.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use crate::{Access, Plan};

/// Returns the plan's rules without those that repeat the rule above them.
pub(super) fn rules(plan: &Plan) -> Vec<(OsString, Access)> {
    let mut needed: BTreeMap<&Path, Access> = BTreeMap::new();
    for (path, rule) in plan.rules() {
        let above = path.ancestors().find_map(|ancestor| needed.get(ancestor));
        let access = match (above, &rule.access) {
            (Some(Access::ReadOnly), Access::ReadOnly | Access::Link(_))
            | (Some(Access::Kept), Access::Kept)
            | (Some(Access::Hidden), Access::Hidden) => continue,
            // A hidden folder is read-only, but ssh writes beside the files that are put back in this one.
            (Some(Access::Kept), Access::Hidden) if path.ends_with(".ssh") => Access::Private,
            (_, access) => access.clone(),
        };
        needed.insert(path, access);
    }
    needed.into_iter().map(|(path, access)| (path.into(), access)).collect()
}
