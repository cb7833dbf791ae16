//! Halves the room that histories and summaries take, at far less cost than compression.
//!
//! Both are JSON, which never holds a control character but as an escape or as white space. So each of their commonest
//! phrases is stored as one such character. Text that was stored unpacked reads as it is.

use std::{cmp::Reverse, sync::LazyLock};

use crate::database::{FromRow, Row};

/// Part of the store's format: a phrase is never changed.
const PHRASES: [(char, &str); 28] = [
    ('\x01', r#"{"at":1"#),
    ('\x02', r#","event":{""#),
    ('\x03', r#"":{"call":{"step":"#),
    ('\x04', r#","item":0,"undo":false},""#),
    ('\x05', r#"request":{"path":"/"#),
    ('\x06', r#"","headers":[["content-type","application/json"]],"body":"{\""#),
    ('\x07', r#""},"placement":{"ledger":"#),
    ('\x08', r#"{"namespace":""#),
    ('\x0b', r#"outcome":{"Succeeded":{"status":20"#),
    ('\x0c', r#","headers":{"content-length":""#),
    ('\x0e', r#"","content-type":"application/json"#),
    ('\x0f', r#"","date":""#),
    ('\x10', r#","event":{"Concluded":{"call":{"step":"#),
    ('\x11', r#","item":0,"undo":false},"verdict":"Succeeded"}}},"#),
    ('\x12', r#","event":{"Begun":{"step":"#),
    ('\x13', r#","items":null}}}"#),
    ('\x14', r#","event":{"Started":{"id":""#),
    ('\x15', r#","locks":[],"errand":null"#),
    ('\x16', r#","event":{"Finished":{"phase":"Completed","output":"#),
    ('\x17', r#","event":{"Sent":{"call":{"step":"#),
    ('\x18', r#","event":{"Ended":{"call":{"step":"#),
    ('\x19', r#""},"body":"#),
    ('\x1a', r#"","name":""#),
    ('\x1b', r#"","phase":"Completed","reason":null"#),
    ('\x1c', r#","stuck":null,"unconfirmed":false,"output":null,"startedAt":"20"#),
    ('\x1d', r#"","state":"Succeeded","attempts":1}"#),
    ('\x1e', r#"{"name":""#),
    ('\x1f', r#"Z","endedAt":"#),
];

/// A hash of the first seven bytes, which every phrase has.
fn slot(text: &[u8]) -> Option<usize> {
    let &[a, b, c, d, e, f, g] = text.first_chunk()?;
    Some((u64::from_le_bytes([a, b, c, d, e, f, g, 0]).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize)
}

/// The phrases by their [`slot`], longest first. One look here rules out nearly every place in a text.
static BY_SLOT: LazyLock<Vec<Vec<(char, &str)>>> = LazyLock::new(|| {
    let (mut by_slot, mut phrases) = (vec![Vec::new(); 1024], PHRASES);
    phrases.sort_by_key(|(_, phrase)| Reverse(phrase.len()));
    for (code, phrase) in phrases {
        by_slot[slot(phrase.as_bytes()).expect("no phrase is that short")].push((code, phrase));
    }
    by_slot
});

pub fn pack(json: &str) -> String {
    let (by_slot, mut packed, mut copied, mut at) = (&*BY_SLOT, String::with_capacity(json.len()), 0, 0);
    while let rest = &json.as_bytes()[at..]
        && let Some(slot) = slot(rest)
    {
        if let Some(&(code, phrase)) = by_slot[slot].iter().find(|(_, phrase)| rest.starts_with(phrase.as_bytes())) {
            packed.push_str(&json[copied..at]);
            packed.push(code);
            at += phrase.len();
            copied = at;
        } else {
            at += 1;
        }
    }
    packed + &json[copied..]
}

/// A column's text, as it was before it was packed.
pub struct Unpacked(pub String);

impl FromRow for Unpacked {
    fn take(row: &mut Row) -> Option<Self> {
        String::take(row).map(|packed| Self(unpack(&packed)))
    }
}

fn unpack(packed: &str) -> String {
    let (mut json, mut start) = (String::with_capacity(packed.len() + packed.len().min(4096)), 0);
    for (at, byte) in packed.bytes().enumerate().filter(|(_, byte)| *byte < b' ') {
        if let Some((_, phrase)) = PHRASES.iter().find(|(code, _)| *code == char::from(byte)) {
            json.extend([&packed[start..at], phrase]);
            start = at + 1;
        }
    }
    json + &packed[start..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_phrases_and_their_parts_comes_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let piece = |_| {
                let phrase = PHRASES[rng.usize(..PHRASES.len())].1;
                *rng.choice(&[phrase, &phrase[1..], &phrase[..3], "\r\n\t", "é", r"\u0001"]).unwrap()
            };
            let json: String = (0..20).map(piece).collect();
            assert_eq!((unpack(&pack(&json)), unpack(&json)), (json.clone(), json));
        }
        assert_eq!(pack(PHRASES[20].1), "\x18");
    }
}
