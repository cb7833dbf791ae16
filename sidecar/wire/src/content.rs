//! Reading a body by its `Content-Encoding` and its charset.

use std::{borrow::Cow, io::Read};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, HeaderName, header};

use crate::headers::tokens;

/// The headers that say how a body is to be read.
pub const HEADERS: [HeaderName; 2] = [header::CONTENT_ENCODING, header::CONTENT_TYPE];
/// More would only be a way to multiply the work.
const MAX_ENCODINGS: usize = 2;

/// `None` where an encoding is unknown or damaged, or unpacks to more than `limit` bytes.
pub fn unpack<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    let encodings = Vec::from_iter(tokens(headers, header::CONTENT_ENCODING).map(str::to_ascii_lowercase));
    if encodings.len() > MAX_ENCODINGS {
        return None;
    }
    let mut body = Cow::Borrowed(body);
    for encoding in encodings.iter().rev().filter(|listed| *listed != "identity") {
        let mut unpacked = Vec::new();
        let reader: Box<dyn Read> = match encoding.as_str() {
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&*body)),
            "deflate" => Box::new(ZlibDecoder::new(&*body)),
            "br" => Box::new(brotli_decompressor::Decompressor::new(&*body, 4096)),
            "zstd" => Box::new(ruzstd::decoding::StreamingDecoder::new(&*body).ok()?),
            _ => return None,
        };
        reader.take(limit as u64 + 1).read_to_end(&mut unpacked).ok().filter(|length| *length <= limit)?;
        body = unpacked.into();
    }
    Some(body)
}

/// UTF-8, unless the `Content-Type` or a byte order mark says otherwise.
pub fn text(headers: &HeaderMap, body: &[u8], limit: usize) -> Option<String> {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.parse::<mime::Mime>().ok());
    let charset = kind.and_then(|kind| Encoding::for_label(kind.get_param(mime::CHARSET)?.as_str().as_bytes()));
    Some(charset.unwrap_or(UTF_8).decode(&unpack(headers, body, limit)?).0.into())
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    /// Forty times `a`, as each format's own library packs it.
    const PACKED: [(&str, &str); 4] = [
        ("GZIP", "H4sIAAAAAAACA0tMJA4AACWKW8koAAAA"),
        ("deflate", "eJxLTCQOAAA26w8p"),
        ("br", "GycA+CXCoowAwA=="),
        ("zstd", "KLUv/QRYRQAAEGFhAQAfgAUD7xEx"),
    ];

    #[test]
    fn each_encoding_is_unpacked_up_to_the_limit() {
        for (encoding, packed) in PACKED {
            let headers = HeaderMap::from_iter([(header::CONTENT_ENCODING, encoding.parse().unwrap())]);
            let packed = BASE64_STANDARD.decode(packed).unwrap();
            assert_eq!(text(&headers, &packed, 40), Some("a".repeat(40)), "{encoding}");
            assert_eq!([text(&headers, &packed, 39), text(&headers, &packed[..6], 40)], [None, None], "{encoding}");
        }
    }
}
