//! Long runs, crashes and floods. They are short by default, and `bench/stress` runs them at full size.

mod crashes;
mod floods;
mod siege;
mod soak;

use crate::harness::*;

/// Nobody is asked about a call with a credential, or to `/allowed`. All others wait for a person.
const POLICY: &str = r#"
permit (principal, action, resource) when { context has credential };
permit (principal, action == Action::"http", resource) when { context.path == "/allowed" };
forbid (principal, action == Action::"http", resource) when { context.path like "/denied*" };"#;

/// A home with that policy, and nothing else yet.
fn unborn() -> Postern {
    allow_many_descriptors();
    let postern = Postern::unborn("");
    postern.write("home/policies/test.cedar", POLICY);
    postern
}

fn add_credential(postern: &Postern, origin: &Origin) {
    postern.add(&format!("api-{}", origin.port), &format!("--url {} --bearer", origin.url("")), SECRET);
}
