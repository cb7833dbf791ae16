//! Where the library's times and durations differ from CEL's definition.

use std::sync::LazyLock;

use cel::{ExecutionError, ResolveResult, Value};
use regex::Regex;

pub const IN_UTC: &str = "#in UTC";
/// Without a time zone as their argument, these speak of UTC.
pub const GETTERS: [&str; 8] =
    ["getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek", "getHours", "getMinutes"];

pub fn in_utc(value: Value) -> ResolveResult {
    Ok(if let Value::Timestamp(time) = value { Value::Timestamp(time.to_utc().fixed_offset()) } else { value })
}

/// The library would read as much of the text as it can, and take `1h30` for an hour.
pub fn whole_duration(value: Value) -> ResolveResult {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(h|m|s|ms|us|ns))+)$").expect("it is a pattern")
    });
    let Value::String(text) = &value else { return Ok(value) };
    let text = text.replace('µ', "u");
    if !FORM.is_match(&text) {
        return Err(ExecutionError::function_error(
            "duration",
            "each number needs one of the units h, m, s, ms, us and ns",
        ));
    }
    Ok(text.trim_start_matches('+').into())
}
