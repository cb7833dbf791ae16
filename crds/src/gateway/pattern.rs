//! A route's path.

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Fixed(String),
    Parameter(String),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub parts: Vec<Part>,
    pub is_prefix: bool,
}

/// What a path may have without escapes, less what some servers give a meaning.
pub(super) fn is_plain(segment: &str) -> bool {
    let is_fit = |c: char| c.is_ascii_alphanumeric() || "-._~!$&'()+,=:@".contains(c);
    segment.chars().all(is_fit) && !segment.ends_with('.')
}

impl Pattern {
    pub fn parse(text: &str, is_prefix: bool) -> Result<Self, String> {
        let segments =
            text.strip_prefix('/').ok_or("must start with /")?.split('/').filter(|segment| !segment.is_empty());
        let part = |segment: &str| match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) if !name.is_empty() && is_plain(name) => Ok(Part::Parameter(name.into())),
            _ if let Some(name) = segment.strip_prefix(':') => Err(format!("write a parameter as {{{name}}}")),
            _ if is_plain(segment) => Ok(Part::Fixed(segment.into())),
            _ => Err(format!(
                "the segment {segment:?} is neither plain text nor a {{name}}; for a wildcard, use pathPrefix"
            )),
        };
        Ok(Self { parts: segments.map(part).collect::<Result<_, _>>()?, is_prefix })
    }

    pub fn parameters(&self) -> impl Iterator<Item = (usize, &str)> {
        self.parts
            .iter()
            .enumerate()
            .filter_map(|(at, part)| if let Part::Parameter(name) = part { Some((at, &**name)) } else { None })
    }
}
