//! Values for a suggested rule to match, and their spelling in Cedar.

/// Literal texts with a wildcard between each two. A pattern of one text matches only that text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pattern(Vec<String>);

impl Pattern {
    pub fn literal(text: &str) -> Self {
        Self(vec![text.to_owned()])
    }

    /// Puts a wildcard wherever the log has masked or shortened `text`.
    pub fn from_masked(text: &str) -> Self {
        let ends = text.split_once("[…").and_then(|(head, rest)| Some([head, rest.split_once("…]")?.1]));
        let text = ends.map_or(text.to_owned(), |ends| ends.join("*"));
        let parts: Vec<_> = text.split('*').collect();
        // An empty part in the middle would be two wildcards in a row.
        let is_needed =
            |(index, part): &(usize, &&str)| *index == 0 || *index == parts.len() - 1 || !part.is_empty();
        Self(parts.iter().enumerate().filter(is_needed).map(|(_, part)| (*part).to_owned()).collect())
    }

    /// Puts a wildcard in place of each path segment that is the id of one object among many.
    pub fn without_ids(self) -> Self {
        let [path] = self.0.as_slice() else { return self };
        let mut parts = Vec::new();
        let mut part = String::new();
        for (index, segment) in path.split('/').enumerate() {
            if index > 0 {
                part.push('/');
            }
            // A number that comes first is the version of an API.
            if index > 1 && is_id(segment) {
                parts.push(std::mem::take(&mut part));
            } else {
                part.push_str(segment);
            }
        }
        parts.push(part);
        Self(parts)
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// Returns the text, if it can be compared with `==`. There a `*` would look like a wildcard to a reader, so a
    /// text with one is escaped and compared with `like`.
    pub fn exact_text(&self) -> Option<&String> {
        self.0.first().filter(|text| self.0.len() == 1 && !text.contains('*'))
    }

    /// Returns the pattern for all paths in the same folder, unless that folder is the root.
    pub fn whole_folder(&self) -> Option<Self> {
        let (folder, _) = self.exact_text()?.rsplit_once('/').filter(|(folder, _)| !folder.is_empty())?;
        Some(Self(vec![format!("{folder}/"), String::new()]))
    }

    /// Returns the Cedar condition that `fact` matches this pattern.
    pub fn condition(&self, fact: &str) -> String {
        if let Some(text) = self.exact_text() {
            return format!("{fact} == {}", quote(text));
        }
        let parts: Vec<_> = self.0.iter().map(|part| escape(part).replace('*', "\\*")).collect();
        format!("{fact} like \"{}\"", parts.join("*"))
    }
}

fn is_id(segment: &str) -> bool {
    let is_hex = segment.len() >= 32 && segment.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_hex || !segment.is_empty() && segment.chars().all(|c| c.is_ascii_digit())
}

/// Leaves only printable ASCII as it is, so that nothing can end the string, hide, or pose as another letter.
fn escape(text: &str) -> String {
    text.split('\'').map(|part| part.escape_default().to_string()).collect::<Vec<_>>().join("'")
}

fn quote(text: &str) -> String {
    format!("\"{}\"", escape(text))
}

/// Writes a Cedar set of strings, on one line if it is short.
pub(super) fn set_literal<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let texts: Vec<_> = texts.into_iter().map(|text| quote(text)).collect();
    if texts.iter().map(|text| text.len() + 2).sum::<usize>() <= 70 {
        format!("[{}]", texts.join(", "))
    } else {
        format!("[\n        {}\n    ]", texts.join(",\n        "))
    }
}
