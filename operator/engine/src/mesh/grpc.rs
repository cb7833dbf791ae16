//! Unary gRPC calls, whose messages are JSON to the run.

mod descriptors;

use std::time::Duration;

use bytes::Bytes;
pub use descriptors::{Descriptors, KEPT_FOR};
use http::{HeaderMap, HeaderValue, Request, Version, header};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};
use prost_reflect::{DynamicMessage, Kind, MethodDescriptor, ReflectMessage, SerializeOptions, Value};
use sagamesh_crds::template::Origin;
use sagamesh_net::body::Body;
use sagamesh_wire::{StoredResponse, grpc};
use serde_json::json;

use super::{Error, MeshTransport};
use crate::transport::OutgoingCall;

const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

impl MeshTransport {
    pub(super) async fn encode(&self, call: &OutgoingCall, json: &str) -> Result<(MethodDescriptor, Vec<u8>), Error> {
        let read = async |max_age| {
            let method = self.method(&call.run, call.spec(), max_age).await?;
            let mut json = serde_json::Deserializer::from_str(if json.is_empty() { "{}" } else { json });
            let mut track = serde_path_to_error::Track::new();
            match DynamicMessage::deserialize(
                method.input(),
                serde_path_to_error::Deserializer::new(&mut json, &mut track),
            ) {
                Ok(message) => Ok((method, in_order(&message))),
                Err(cause) => {
                    // The place in our own JSON would tell the Saga's author nothing.
                    let (field, cause) = (track.path().to_string(), cause.to_string());
                    let cause = cause.split(" at line ").next().unwrap_or_default();
                    let cause = if field.starts_with(['.', '?']) { cause.into() } else { format!("{field}: {cause}") };
                    Err(Error::Unfit { message: method.input().full_name().into(), cause })
                }
            }
        };
        match read(KEPT_FOR).await {
            // The service may have gained the field a moment ago.
            Err(Error::Unfit { .. }) => read(Duration::from_secs(1)).await,
            encoded => encoded,
        }
    }
}

/// The library writes a map's entries in any order, and the ledger would take a resend for another request.
fn in_order(message: &DynamicMessage) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (field, value) in message.fields() {
        let parts = match (field.kind(), value) {
            (Kind::Message(entry), Value::Map(entries)) => {
                let encode = |(key, value): (&prost_reflect::MapKey, &Value)| {
                    let mut pair = DynamicMessage::new(entry.clone());
                    pair.set_field_by_number(1, key.clone().into());
                    pair.set_field_by_number(2, value.clone());
                    in_order(&pair)
                };
                let mut parts = Vec::from_iter(entries.iter().map(encode));
                parts.sort();
                parts
            }
            (_, Value::Message(inner)) if !field.is_group() => vec![in_order(inner)],
            (Kind::Message(_), Value::List(items)) if !field.is_group() => {
                items.iter().filter_map(Value::as_message).map(in_order).collect()
            }
            _ => {
                let mut alone = DynamicMessage::new(message.descriptor());
                alone.set_field(&field, value.clone());
                bytes.extend(alone.encode_to_vec());
                continue;
            }
        };
        for part in parts {
            encode_key(field.number(), WireType::LengthDelimited, &mut bytes);
            encode_varint(part.len() as u64, &mut bytes);
            bytes.extend(part);
        }
    }
    bytes
}

/// It has no `grpc-timeout`: the server would give up at that time, and the ledger wants its late response.
pub fn request(origin: &Origin, mut headers: HeaderMap, path: &str, message: Vec<u8>) -> Result<Request<Body>, Error> {
    let uri = format!("{}://{}{path}", if origin.tls { "https" } else { "http" }, origin.authority());
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let mut request = Request::post(uri).version(Version::HTTP_2).body(Bytes::from(frame).into())?;
    headers.remove(header::HOST);
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    *request.headers_mut() = headers;
    Ok(request)
}

/// The one message of a body, if that is not compressed. We never offer compression.
fn message(body: &[u8]) -> Option<&[u8]> {
    let ([0, length @ ..], message) = body.split_first_chunk::<5>()? else { return None };
    (u32::from_be_bytes(*length) as usize == message.len()).then_some(message)
}

/// Its headers and its trailers, since a failure may come in either.
fn metadata(response: &StoredResponse) -> HeaderMap {
    let mut all = response.headers.to_map();
    all.extend(response.trailers.iter().flat_map(|trailers| trailers.to_map()));
    all
}

fn code(metadata: &HeaderMap) -> Option<&'static str> {
    CODES.get(metadata.get(grpc::STATUS)?.to_str().ok()?.parse::<usize>().ok()?).copied()
}

/// The response as if it had come over HTTP: with the status that means the same, and its message or its error as JSON.
pub fn to_json(response: &StoredResponse, method: &MethodDescriptor) -> StoredResponse {
    let mut metadata = metadata(response);
    // Without a gRPC status it is a proxy's, and never a success.
    let status = grpc::status(&metadata).unwrap_or(if response.status < 400 { 500 } else { response.status });
    let body = if status == 200 {
        let options = SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
        let decoded = message(&response.body).and_then(|bytes| DynamicMessage::decode(method.output(), bytes).ok());
        let mut json = serde_json::Serializer::new(Vec::new());
        decoded.and_then(|decoded| decoded.serialize_with_options(&mut json, &options).ok()).map(|()| json.into_inner())
    } else {
        let text = metadata
            .get(grpc::MESSAGE)
            .map(|text| percent_encoding::percent_decode(text.as_bytes()).decode_utf8_lossy());
        Some(json!({"code": code(&metadata), "message": text.unwrap_or_default()}).to_string().into())
    };
    metadata.remove(header::CONTENT_TYPE);
    StoredResponse { status, headers: (&metadata).into(), body: body.unwrap_or_default().into(), trailers: None }
}
