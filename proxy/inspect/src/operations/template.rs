//! The sentences and names in rows, such as `Refund[ charge {charge}]`.

use std::borrow::Cow;

/// The longest value that a sentence shows.
const MAX_VALUE_BYTES: usize = 256;

/// Replaces a long value, so that it cannot push the rest of a sentence out of sight. It is not cut, because a part of
/// a secret would no longer be masked in the log.
pub(super) fn bounded(value: &str) -> Cow<'_, str> {
    if value.len() <= MAX_VALUE_BYTES {
        value.into()
    } else {
        format!("({} bytes of text)", value.len()).into()
    }
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Variable(String),
    /// These pieces are left out unless each of their variables has a value.
    Optional(Vec<Piece>),
}

/// Text with `{variables}` and `[optional parts]`.
#[derive(Clone, Debug)]
pub(super) struct Template(Vec<Piece>);

/// Splits `text` at each pair of brackets, and converts what is outside and what is inside of them.
fn split_brackets(
    text: &str,
    brackets: [char; 2],
    outside: impl Fn(&str) -> Option<Vec<Piece>>,
    inside: impl Fn(&str) -> Option<Piece>,
) -> Option<Vec<Piece>> {
    let [open, close] = brackets;
    let mut chunks = text.split(open);
    let mut pieces = outside(chunks.next().filter(|chunk| !chunk.contains(close))?)?;
    for chunk in chunks {
        let (inner, after) = chunk.split_once(close).filter(|(_, after)| !after.contains(close))?;
        pieces.push(inside(inner)?);
        pieces.extend(outside(after)?);
    }
    Some(pieces)
}

fn parse_variables(text: &str) -> Option<Vec<Piece>> {
    let variable = |name: &str| (!name.is_empty()).then(|| Piece::Variable(name.into()));
    split_brackets(text, ['{', '}'], |text| Some(vec![Piece::Text(text.into())]), variable)
}

/// Appends `pieces` to `output`, and returns whether each variable had a value.
fn write(pieces: &[Piece], value_of: &dyn Fn(&str) -> Option<String>, output: &mut String) -> bool {
    let mut is_complete = true;
    for piece in pieces {
        match piece {
            Piece::Text(text) => output.push_str(text),
            Piece::Variable(name) => {
                let value = value_of(name);
                is_complete &= value.is_some();
                output.push_str(&bounded(value.as_deref().unwrap_or("?")));
            }
            Piece::Optional(pieces) => {
                let start = output.len();
                if !write(pieces, value_of, output) {
                    output.truncate(start);
                }
            }
        }
    }
    is_complete
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        split_brackets(text, ['[', ']'], parse_variables, |inner| parse_variables(inner).map(Piece::Optional))
            .map(Self)
            .ok_or_else(|| format!("the brackets in `{text}` do not pair up"))
    }

    /// Fills in the variables. One that has no value, and is not in an optional part, is shown as `?`.
    pub fn render(&self, value_of: &dyn Fn(&str) -> Option<String>) -> String {
        let mut output = String::with_capacity(64);
        write(&self.0, value_of, &mut output);
        output
    }

    /// Returns the variables that are outside of the optional parts.
    pub fn required_variables(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|piece| if let Piece::Variable(name) = piece { Some(name.as_str()) } else { None })
    }
}
