//! Run by `tests/fuzz`. PARSER names the one to try.
#![no_main]

use std::sync::LazyLock;

use sagamesh_parsers::{ALL, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    ALL.iter()
        .find(|parser| std::env::var("PARSER").is_ok_and(|name| name == parser.name))
        .expect("PARSER names a parser")
});

/// Half the inputs are taken as they are, and half as choices among the parser's own words.
fn check(input: &[u8]) {
    match input {
        [0..128, choices @ ..] => (CHOSEN.check)(&CHOSEN.compose(choices.iter().map(|&choice| choice.into()))),
        [_, bytes @ ..] => (CHOSEN.check)(bytes),
        [] => false,
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input));
