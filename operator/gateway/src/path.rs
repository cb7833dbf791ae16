//! The spellings of a path.
//!
//! A request is routed by its normal form, and that is what the backend gets. What cannot be made normal without
//! changing its meaning, such as capitals or `%2F`, is read in the ways that some server might.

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

/// RFC 3986, section 6.2.2, and no empty segments. `None` for an escape that is broken.
pub fn normalize(path: &str) -> Option<String> {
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
    let mut kept = Vec::new();
    for segment in segments(&decoded) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    let is_directory = !kept.is_empty() && ["/", "/.", "/.."].iter().any(|end| decoded.ends_with(end));
    Some(format!("/{}{}", kept.join("/"), if is_directory { "/" } else { "" }))
}

pub fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// The segments of a normal path as the most lenient servers see them: with escaped slashes as text, and as slashes.
/// `None` if one of those would climb out of the path, or cut it short.
pub fn readings(path: &str) -> Option<[Vec<String>; 2]> {
    let decoded = Vec::from_iter(segments(path).map(|segment| decode(&decode(segment)).into_owned()));
    let split = Vec::from_iter(decoded.iter().flat_map(|segment| segment.split(['/', '\\'])).map(String::from));
    let name = |segment: &'_ String| segment.split([';', '?', '#']).next().unwrap_or_default().trim().to_owned();
    if split.iter().any(|segment| name(segment) == ".." || segment.contains('\0')) {
        return None;
    }
    Some([decoded, split].map(|reading| {
        let names = reading.iter().map(|segment| name(segment).trim_end_matches('.').to_uppercase().to_lowercase());
        names.filter(|name| !name.is_empty()).collect()
    }))
}

/// Puts `prefix` in the place of the path's first segments.
pub fn replace_prefix(path: &str, segments: usize, prefix: &str) -> String {
    match path.match_indices('/').nth(segments) {
        Some((at, _)) => [prefix.trim_end_matches('/'), &path[at..]].concat(),
        None => prefix.into(),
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
