//! What AWS's published models say about each service. `data/aws-models.py` writes the file that this reads.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use crate::operations::route::Route;

/// The services by the name that their requests are signed with.
static SERVICES: LazyLock<HashMap<&'static str, Service>> = LazyLock::new(|| {
    include_str!("../../../data/aws-models.txt").split("\n[").skip(1).filter_map(Service::parse).collect()
});

pub(super) struct Service {
    /// The name that people know, such as `DynamoDB`.
    pub title: &'static str,
    /// Whether a request may name its operation in a header, a parameter or its path.
    pub has_rpc: bool,
    route_lines: &'static str,
    /// These are parsed on first use, because a gateway sees only a few of the services.
    routes: OnceLock<Vec<RestRoute>>,
}

/// How a service with a REST protocol recognises one operation.
pub(super) struct RestRoute {
    pub operation: &'static str,
    pub path: Route,
    method: &'static str,
    /// The query parameters and headers that the request must have, each as `NAME` or `NAME=VALUE`.
    markers: Vec<&'static str>,
}

impl RestRoute {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split(' ');
        let (operation, method, path) = (words.next()?, words.next()?, words.next()?);
        Some(Self { operation, method, path: Route::parse(path).ok()?, markers: words.collect() })
    }

    /// Whether the service prefers this route to `other`, given a request that matches both.
    fn outranks(&self, other: &Self) -> bool {
        let has_more_markers = self.markers.len() > other.markers.len()
            && other.markers.iter().all(|marker| self.markers.contains(marker));
        (self.path.specificity(), has_more_markers) > (other.path.specificity(), false)
    }
}

impl Service {
    /// Parses a section that starts with `NAME] rpc|rest TITLE`, and has one route on each further line.
    fn parse(section: &'static str) -> Option<(&'static str, Self)> {
        let (heading, route_lines) = section.split_once('\n').unwrap_or((section, ""));
        let (name, description) = heading.split_once("] ")?;
        let (style, title) = description.split_once(' ')?;
        Some((name, Self { title, has_rpc: style == "rpc", route_lines, routes: OnceLock::new() }))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        SERVICES.get(name)
    }

    fn routes(&self) -> &[RestRoute] {
        self.routes.get_or_init(|| self.route_lines.lines().filter_map(RestRoute::parse).collect())
    }

    /// Returns the routes that the service may choose for a request. There are several if the model does not say
    /// which one wins.
    pub fn routes_for(
        &self,
        method: &str,
        segments: &[Cow<'_, str>],
        has_marker: impl Fn(&str) -> bool,
    ) -> Vec<&RestRoute> {
        let matching = self.routes().iter().filter(|route| {
            route.method == method
                && route.path.matches(segments)
                && route.markers.iter().all(|marker| has_marker(marker))
        });
        let matching: Vec<_> = matching.collect();
        matching.iter().copied().filter(|route| !matching.iter().any(|other| other.outranks(route))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_models_is_understood() {
        let text = include_str!("../../../data/aws-models.txt");
        let lines = text.lines().filter(|line| !line.starts_with('#')).count();
        assert_eq!(SERVICES.values().map(|service| 1 + service.routes().len()).sum::<usize>(), lines);
    }
}
