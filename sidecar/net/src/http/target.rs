//! Taking the URLs that common servers take and hyper does not, such as `/?q=n>5`.
//!
//! Before hyper reads a request's target, each such byte is masked by one that it accepts. That moves no byte, so it cannot
//! change where a message ends. The request then gets its real target back, with those bytes escaped.

use http::Uri;
use percent_encoding::{AsciiSet, percent_encode};

const MASK: u8 = b'~';
const ESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

fn may_be_refused(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 128..)
}

/// For one request head, which may come in pieces.
#[derive(Default)]
pub struct Masking {
    place: Place,
    has_masked: bool,
}

#[derive(Default, PartialEq)]
enum Place {
    #[default]
    Method,
    Target,
    Rest,
}

impl Masking {
    pub fn apply(&mut self, piece: &mut [u8]) {
        for byte in piece {
            match (&self.place, *byte) {
                (Place::Method, b' ') => self.place = Place::Target,
                (Place::Target, b' ' | b'\r' | b'\n') => self.place = Place::Rest,
                (Place::Target, odd) if may_be_refused(odd) => (*byte, self.has_masked) = (MASK, true),
                (Place::Rest, _) => return,
                _ => {}
            }
        }
    }

    /// `head` is as it was sent. Fails if the real target is no URL even when escaped.
    pub fn restore(&self, head: &[u8], uri: &mut Uri) -> Result<(), http::uri::InvalidUri> {
        if self.has_masked {
            let sent = head.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
            *uri = Uri::try_from(sent).or_else(|_| percent_encode(sent, ESCAPED).to_string().try_into())?;
        }
        Ok(())
    }
}
