//! The spellings of a path.
//!
//! Policies and gateways choose a route by a path, and a server may read that path in another way than they do. So what
//! cannot be made normal without changing its meaning, such as capitals or `%2F`, is read as the most lenient servers would.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

pub fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// Whether every server reads it alike.
pub fn is_plain(path: &str) -> bool {
    let is_odd = |byte: u8| matches!(byte, b'%' | b'\\' | b';' | b'A'..=b'Z' | 128..);
    !path.bytes().any(is_odd) && !path.contains("//") && !segments(path).any(|segment| segment.ends_with('.'))
}

fn resolve_dots<'a>(segments: impl Iterator<Item = &'a str>) -> String {
    let mut kept = Vec::new();
    for segment in segments {
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    format!("/{}", kept.join("/"))
}

/// Without the escapes that make no difference (RFC 3986, section 6.2.2). `None` for one that is broken.
pub fn normalize_escapes(path: &str) -> Option<String> {
    let mut pieces = path.split('%');
    let mut decoded = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) =
            piece.split_at_checked(2).filter(|(digits, _)| digits.bytes().all(|b| b.is_ascii_hexdigit()))?;
        match u8::from_str_radix(digits, 16).ok()? {
            byte if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => decoded.push(byte.into()),
            byte => decoded += &format!("%{byte:02X}"),
        }
        decoded += rest;
    }
    Some(decoded)
}

/// Also without dot segments and empty ones.
pub fn normalize(path: &str) -> Option<String> {
    let decoded = normalize_escapes(path)?;
    let resolved = resolve_dots(decoded.split('/'));
    let is_directory = resolved != "/" && ["/", "/.", "/.."].iter().any(|end| decoded.ends_with(end));
    Some(if is_directory { resolved + "/" } else { resolved })
}

pub fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// As an ordinary server reads it: decoded, and without dot segments and parameters.
pub fn meaning(path: &str) -> Cow<'_, str> {
    if !path.contains(['%', '\\', ';']) && !path.contains("//") && !path.contains("/.") {
        return path.into();
    }
    resolve_dots(decode(path).split(['/', '\\']).map(|segment| segment.split(';').next().unwrap_or_default())).into()
}

/// A path's segments as the most lenient servers see them: decoded twice, cut at `;`, `?` and `#`, and in lower case.
pub struct Lenient(Vec<String>);

impl Lenient {
    pub fn new(path: &str, splits_at_escapes: bool) -> Self {
        let name = |segment: &str| match segment.split([';', '?', '#']).next().unwrap_or_default().trim() {
            ".." => "..".into(),
            name => name.trim_end_matches('.').to_uppercase().to_lowercase(),
        };
        let mut names = Vec::new();
        for segment in segments(path).map(|segment| decode(&decode(segment)).into_owned()) {
            names.extend(segment.split(|c| splits_at_escapes && matches!(c, '/' | '\\')).map(name));
        }
        names.retain(|name: &String| !name.is_empty());
        Self(names)
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(String::as_str)
    }

    /// Whether it climbs, or is cut short by a NUL.
    pub fn is_treacherous(&self) -> bool {
        self.segments().any(|segment| segment == ".." || segment.contains('\0'))
    }

    /// As a server that resolves dot segments reads it, and one that does not.
    pub fn paths(&self) -> [String; 2] {
        [resolve_dots(self.segments()), format!("/{}", self.0.join("/"))]
    }
}

/// The path's first segments, and the rest.
pub fn split_prefix(path: &str, segments: usize) -> (&str, &str) {
    path.split_at(path.match_indices('/').nth(segments).map_or(path.len(), |(at, _)| at))
}

/// Puts `prefix` in the place of the path's first segments. Some servers would read a leading `//` as a host.
pub fn replace_prefix(path: &str, segments: usize, prefix: &str) -> String {
    match (prefix.trim_end_matches('/'), split_prefix(path, segments).1) {
        (_, "") => prefix.into(),
        ("", rest) => format!("/{}", rest.trim_start_matches('/')),
        (prefix, rest) => [prefix, rest].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_normal_form_keeps_a_paths_meaning() {
        for (path, normal) in
            [("//a/./b/../%63/", "/a/c/"), ("/../..", "/"), ("/a/%2e%2E/b%2fc%20", "/b%2Fc%20"), ("/a/b/..", "/a/")]
        {
            assert_eq!(normalize(path).unwrap(), normal);
        }
        assert_eq!(["/%", "/%2", "/%+1", "/%%32%65"].map(normalize), [None, None, None, None]);
    }

    #[test]
    fn a_prefix_is_replaced_by_whole_segments() {
        let replaced = [("/a/b", 1, "/"), ("/a", 1, "/"), ("/a/", 1, "/v2"), ("/a", 1, "/v2"), ("/b", 0, "/v2/")];
        assert_eq!(
            replaced.map(|(path, segments, prefix)| replace_prefix(path, segments, prefix)),
            ["/b", "/", "/v2/", "/v2", "/v2/b"]
        );
    }
}
