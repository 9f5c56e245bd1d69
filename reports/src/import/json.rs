//! JSON as Python writes it.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use formats::{numbers, pattern};
use serde_json::{Deserializer, Value};

/// Where the first line that opens an object, or a list of them, begins.
pub fn start(text: &str) -> Option<usize> {
    pattern!(r#"(?m)^[ \t]*(?:\[\s*)?\{\s*""#).find(text).map(|found| found.start())
}

/// The objects in one value, a list, or one value after another, as in JSON lines.
pub fn values(text: &str) -> Result<Vec<Value>> {
    let strict = formats::json::repair(text);
    let mut values = Vec::new();
    let mut stream = Deserializer::from_str(&strict).into_iter();
    loop {
        let rest = &strict[stream.byte_offset()..];
        match stream.next() {
            Some(Ok(Value::Array(items))) => values.extend(items),
            Some(Ok(value)) => values.push(value),
            // Words after the last value, such as a shell's prompt, are no damage.
            Some(Err(_)) if !rest.contains(['{', '}']) => return Ok(values),
            Some(Err(error)) => {
                return Err(anyhow!("its JSON is cut short or damaged ({error}); save it again"));
            }
            None => return Ok(values),
        }
    }
}

/// A number, also where it was saved as a string.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| numbers::parse_alone(value.as_str()?))
}

/// A string, a number or a truth value as text.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// An object's scalars, with null spelt as Python does.
pub fn scalars(object: &Value) -> BTreeMap<String, String> {
    let fields = object.as_object().into_iter().flatten();
    let text = |value: &Value| scalar(value).or_else(|| value.is_null().then(|| "None".into()));
    fields.filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
}

/// The first of `pointers` that leads to something, since tools move fields between versions.
pub fn first<'a>(value: &'a Value, pointers: &[&str]) -> &'a Value {
    let mut found = pointers.iter().filter_map(|pointer| value.pointer(pointer));
    found.find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// A list's items; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
