//! Durations as Kubernetes writes them: `250ms`, `1m30s`, `1.5h`.

use std::{borrow::Cow, fmt, str::FromStr, time};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Above zero, and at most ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(pub time::Duration);

const UNITS: [(&str, u64); 7] = [
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
    ("µs", 1_000),
];
const LONGEST: time::Duration = time::Duration::from_hours(87_600);

impl Duration {
    pub const fn millis(millis: u64) -> Self {
        Self(time::Duration::from_millis(millis))
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(time::Duration::from_secs(seconds))
    }

    pub(crate) fn parse_with_zero(text: &str) -> Result<time::Duration, String> {
        let malformed = || format!("{text:?} is not a duration; the units are ms, s, m and h, as in 1m30s or 48h");
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (mut rest, mut nanos) = (text, 0u64);
        while !rest.is_empty() {
            let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(malformed)?);
            let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
            let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(malformed)?;
            let number = number.parse::<f64>().map_err(|_| malformed())?;
            let fraction = (number.fract() * *scale as f64).round() as u64;
            nanos = nanos.saturating_add((number as u64).saturating_mul(*scale)).saturating_add(fraction);
            rest = tail;
        }
        match time::Duration::from_nanos(nanos) {
            _ if text.is_empty() => Err(malformed()),
            duration if duration > LONGEST => Err(format!("the duration {text} is over the limit of 87600h")),
            duration => Ok(duration),
        }
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Self::parse_with_zero(text)? {
            time::Duration::ZERO => Err(format!("the duration {text:?} must be above zero")),
            duration => Ok(Self(duration)),
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut nanos = self.0.as_nanos();
        for (unit, scale) in UNITS.map(|(unit, scale)| (unit, u128::from(scale))) {
            if nanos >= scale {
                write!(f, "{}{unit}", nanos / scale)?;
                nanos %= scale;
            }
        }
        Ok(())
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => Err(format!("{other} is not a duration; write a number and a unit, as in 30s")),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Duration {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_kubernetes_spellings() {
        for (text, canonical) in
            [("250ms", "250ms"), ("90s", "1m30s"), ("1.5h", "1h30m"), ("168h0m0s", "168h"), ("1µs", "1us")]
        {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), canonical);
        }
        assert_eq!("27777h1ns".parse::<Duration>().unwrap().to_string(), "27777h1ns");
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        for text in ["", "10", "7d", "-1s", "0s", "1 s", "s", "1..2s", "1m30", "999999999999h"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
