//! JSON that keeps its exact text, so that `19.90` and a twenty-digit id come out as they went in.
//!
//! It is parsed one level at a time, when asked, and once. Parsed, it can take fifty times the room of its text, so
//! all values together keep count of what they take.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use cel::common::value::Val;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

#[derive(Clone)]
pub struct Json(Arc<Node>);

/// At least one of the two is set from the start.
struct Node {
    text: OnceLock<Box<RawValue>>,
    shape: OnceLock<Shape>,
    /// As expressions see it.
    converted: OnceLock<Arc<dyn Val>>,
    /// Its part of [`BYTES_IN_USE`].
    bytes: AtomicUsize,
}

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);

impl Node {
    fn count(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        BYTES_IN_USE.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

pub(crate) enum Shape {
    Object(BTreeMap<String, Json>),
    List(Vec<Json>),
    Text(String),
    /// A number, a boolean or null.
    Word,
}

impl Shape {
    /// About what it takes, without the values in it.
    fn bytes(&self) -> usize {
        match self {
            Self::Object(fields) => 400 + fields.keys().map(|name| 70 + name.len()).sum::<usize>(),
            Self::List(items) => items.capacity() * size_of::<Json>(),
            Self::Text(text) => text.len(),
            Self::Word => 0,
        }
    }
}

impl Json {
    const MAX_DEPTH: usize = 64;

    /// By all the values of this process.
    pub fn bytes_in_use() -> usize {
        BYTES_IN_USE.load(Relaxed)
    }

    /// For reading a large value once, without keeping what was parsed of it.
    pub fn to_read_once(&self) -> Self {
        if self.text().len() > 16 << 10 { Self::from_raw(self.raw().to_owned()) } else { self.clone() }
    }

    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        if depth(text) > Self::MAX_DEPTH {
            return Err(format!("it is nested more than {} deep", Self::MAX_DEPTH));
        }
        serde_json::from_slice(text).map_err(|error| error.to_string())
    }

    pub fn of(value: &impl Serialize) -> Self {
        Self::from_raw(to_raw_value(value).unwrap_or_default())
    }

    /// A response's body as expressions see it: JSON if it is that, null if it is empty, and otherwise a string.
    pub fn of_body(text: &str) -> Self {
        Self::parse(text.as_bytes()).unwrap_or_else(|_| Self::of(&Some(text).filter(|text| !text.is_empty())))
    }

    pub fn null() -> Self {
        static NULL: LazyLock<Json> = LazyLock::new(|| Json::of(&()));
        NULL.clone()
    }

    pub fn object<K: Into<String>>(fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::from_shape(Shape::Object(fields.into_iter().map(|(name, value)| (name.into(), value)).collect()))
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::from_shape(Shape::List(items.into_iter().collect()))
    }

    fn from_raw(text: Box<RawValue>) -> Self {
        Self::from_node(text.get().len(), text.into(), OnceLock::new())
    }

    fn from_shape(shape: Shape) -> Self {
        Self::from_node(shape.bytes(), OnceLock::new(), shape.into())
    }

    fn from_node(bytes: usize, text: OnceLock<Box<RawValue>>, shape: OnceLock<Shape>) -> Self {
        let bytes = bytes + size_of::<Node>() + 32;
        BYTES_IN_USE.fetch_add(bytes, Relaxed);
        Self(Arc::new(Node { text, shape, converted: OnceLock::new(), bytes: bytes.into() }))
    }

    pub fn text(&self) -> &str {
        self.raw().get()
    }

    fn raw(&self) -> &RawValue {
        self.0.text.get_or_init(|| {
            match self.shape() {
                Shape::Object(fields) => to_raw_value(fields),
                Shape::List(items) => to_raw_value(items),
                Shape::Text(_) | Shape::Word => unreachable!("a scalar is made from its text"),
            }
            .inspect(|text| self.0.count(text.get().len()))
            .unwrap_or_default()
        })
    }

    pub(crate) fn shape(&self) -> &Shape {
        self.0.shape.get_or_init(|| {
            let text = self.text();
            match text.as_bytes().first() {
                Some(b'{') => serde_json::from_str(text).map(Shape::Object),
                Some(b'[') => serde_json::from_str(text).map(Shape::List),
                Some(b'"') => serde_json::from_str(text).map(Shape::Text),
                _ => Ok(Shape::Word),
            }
            .inspect(|shape| self.0.count(shape.bytes()))
            // Half a surrogate pair is JSON, and no Rust string.
            .unwrap_or(Shape::Word)
        })
    }

    pub(crate) fn converted(&self, convert: impl FnOnce(&Self) -> Option<Arc<dyn Val>>) -> Option<Arc<dyn Val>> {
        if self.0.converted.get().is_none() && self.0.converted.set(convert(self)?).is_ok() {
            self.0.count(self.converted_bytes());
        }
        self.0.converted.get().cloned()
    }

    fn converted_bytes(&self) -> usize {
        match self.shape() {
            Shape::Object(fields) => {
                100 + fields.iter().map(|(name, field)| 80 + name.len() + field.converted_bytes()).sum::<usize>()
            }
            Shape::List(items) => 50 + items.iter().map(Self::converted_bytes).sum::<usize>(),
            Shape::Text(text) => 60 + text.len(),
            Shape::Word => 40,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        if let Shape::Object(fields) = self.shape() { fields.get(name) } else { None }
    }

    pub fn as_object(&self) -> Option<&BTreeMap<String, Self>> {
        if let Shape::Object(fields) = self.shape() { Some(fields) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        if let Shape::List(items) = self.shape() { Some(items) } else { None }
    }

    /// A string's content, or the text of a number or a boolean.
    pub fn as_scalar(&self) -> Option<&str> {
        match self.shape() {
            Shape::Text(text) => Some(text),
            Shape::Word => Some(self.text()).filter(|word| !word.starts_with(['n', '"', '{', '['])),
            Shape::Object(_) | Shape::List(_) => None,
        }
    }
}

/// Whitespace and the order of fields do not count. A number is its text: `1.0` is not `1`.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
            || match (self.shape(), other.shape()) {
                (Shape::Object(ours), Shape::Object(theirs)) => ours == theirs,
                (Shape::List(ours), Shape::List(theirs)) => ours == theirs,
                (Shape::Text(ours), Shape::Text(theirs)) => ours == theirs,
                _ => false,
            }
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.raw().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self::from_raw)
    }
}

fn depth(text: &[u8]) -> usize {
    let (mut level, mut deepest, mut in_string, mut escaped) = (0usize, 0, false, false);
    for byte in text {
        match (in_string, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'{' | b'[') => level += 1,
            (false, b'}' | b']') => level = level.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(level);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Json {
        Json::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn equality_ignores_layout_and_nothing_else() {
        assert_eq!(json("\u{feff}{ \"a\": [1, \"\\u0078\"],\r\n \"b\": null }"), json(r#"{"b":null,"a":[1,"x"]}"#));
        assert_ne!(json("[12345678901234567890123]"), json("[12345678901234567890124]"));
        assert_ne!(json("\"1\""), json("1"));
    }

    #[test]
    fn deep_nesting_is_refused_but_brackets_in_strings_are_not() {
        assert!(Json::parse("[".repeat(100_000).as_bytes()).unwrap_err().contains("nested"));
        json(&format!("\"\\\"{}\"", "[".repeat(100)));
    }
}
