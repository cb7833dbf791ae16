//! JSON as YAML. A general serializer would go through floating point, and turn `19.90` or a long id into another number.

use sagamesh_crds::Json;

pub fn of(value: &Json) -> String {
    lines(value).join("\n") + "\n"
}

fn is_block(value: &Json) -> bool {
    value.as_object().is_some_and(|fields| !fields.is_empty()) || value.as_list().is_some_and(|items| !items.is_empty())
}

fn lines(value: &Json) -> Vec<String> {
    let mut all = Vec::new();
    for (name, field) in value.as_object().into_iter().flatten() {
        let (name, inner) = (text(name), lines(field));
        if is_block(field) {
            let indent = if field.as_list().is_some() { "" } else { "  " };
            all.push(format!("{name}:"));
            all.extend(inner.iter().map(|line| format!("{indent}{line}")));
        } else {
            all.push(format!("{name}: {}", inner[0]));
        }
    }
    for item in value.as_list().into_iter().flatten() {
        all.extend(
            lines(item).iter().enumerate().map(|(at, line)| format!("{}{line}", if at == 0 { "- " } else { "  " })),
        );
    }
    if all.is_empty() {
        let string = value.as_scalar().filter(|_| value.text().starts_with('"'));
        all.push(string.map_or_else(|| value.text().split_whitespace().collect(), text));
    }
    all
}

/// Quoted unless it could be nothing but text.
fn text(text: &str) -> String {
    const WORDS: [&str; 9] = ["true", "false", "yes", "no", "on", "off", "y", "n", "null"];
    if text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./ ".contains(c))
        && !text.ends_with(' ')
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
    {
        return text.into();
    }
    // YAML forbids, or reads as line breaks, some characters that JSON leaves as they are.
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    Json::of(&text)
        .text()
        .chars()
        .map(|c| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.into() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_back_as_the_same_value_and_keeps_the_text_of_numbers() {
        let json = r##"{"a: b": [[1, { }], {"no": "no", "x": [], "y": {"z": null}}], "": ["8812", " x", "a #b", "\u0085\n", "Ok"]}"##;
        let read: serde_json::Value = serde_saphyr::from_str(&of(&Json::parse(json.as_bytes()).unwrap())).unwrap();
        assert_eq!(read, serde_json::from_str::<serde_json::Value>(json).unwrap());
        let numbers = Json::parse(br#"{"id": 123456789012345678901, "price": 19.90}"#).unwrap();
        assert_eq!(of(&numbers), "id: 123456789012345678901\nprice: 19.90\n");
    }
}
