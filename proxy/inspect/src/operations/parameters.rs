//! The parameters of a request, from its query and from a body in JSON or in a form.

use serde_json::Value;

use crate::json::{Object, fold_name};

pub(super) struct Parameter {
    /// The name as the most lenient server compares it.
    pub name: String,
    /// This is `None` for a value that is neither text, a number, a boolean nor a list of those.
    pub value: Option<String>,
    /// It is a field of the query or of a form, and not a member of a JSON object.
    pub is_field: bool,
}

#[derive(Default)]
pub(super) struct Parameters {
    all: Vec<Parameter>,
    /// A server may find further parameters in the body.
    pub is_incomplete: bool,
}

fn text_of(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(items) => Some(items.into_iter().map(text_of).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Null | Value::Object(_) => None,
    }
}

impl Parameters {
    /// Reads the query, and the body if there is one. Many servers disregard `media_type`, so the body's own shape
    /// decides how it is read.
    pub fn parse(query: &str, media_type: &str, body: Option<&[u8]>) -> Self {
        let mut parameters = Self::default();
        parameters.add_form(query.as_bytes());
        match body {
            Some([]) => {}
            Some(body) => parameters.add_body(media_type, body),
            None => parameters.is_incomplete = true,
        }
        parameters
    }

    fn add_body(&mut self, media_type: &str, body: &[u8]) {
        let object = serde_json::from_slice::<Object>(body).ok();
        if object.is_none() || !media_type.contains("json") {
            self.add_form(body);
        }
        let Some(object) = object else {
            // A form would have escaped these, so the body is in some format that is not understood here.
            self.is_incomplete =
                body.iter().any(|byte| b"\"{".contains(byte) || !(b' '..=b'~').contains(byte));
            return;
        };
        for (name, raw) in object.members() {
            let is_nested = raw.get().starts_with('{');
            let value = if is_nested { None } else { serde_json::from_str(raw.get()).ok().and_then(text_of) };
            self.all.push(Parameter { name: fold_name(name), value, is_field: false });
        }
    }

    fn add_form(&mut self, form: &[u8]) {
        // Some servers also end a field at `;`.
        for (name, value) in form.split(|byte| *byte == b';').flat_map(form_urlencoded::parse) {
            self.all.push(Parameter {
                name: fold_name(&name),
                value: Some(value.into_owned()),
                is_field: true,
            });
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Parameter> {
        self.all.iter()
    }

    /// Returns each parameter that some server would take for `name`.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Parameter> + use<'_> {
        let name = fold_name(name);
        self.all.iter().filter(move |parameter| parameter.name == name)
    }

    /// Returns the value of `name` for a sentence. Servers differ in which of several they take, so all are shown.
    pub fn text(&self, name: &str) -> Option<String> {
        let values: Vec<_> = self.named(name).filter_map(|parameter| parameter.value.as_deref()).collect();
        (!values.is_empty()).then(|| values.join(", "))
    }

    pub fn may_have(&self, name: &str) -> bool {
        self.is_incomplete || self.named(name).next().is_some()
    }

    /// Whether `name` may be given with any value other than a plain `false`.
    pub fn may_be_true(&self, name: &str) -> bool {
        self.is_incomplete || self.named(name).any(|parameter| parameter.value.as_deref() != Some("false"))
    }
}
