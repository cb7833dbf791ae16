//! From a rendered request to the one that is sent.

use http::{HeaderMap, HeaderName, HeaderValue, Request, Version, header};
use sagamesh_crds::{saga::Rendered, template::Origin};
use sagamesh_net::body::Body;
use sagamesh_saga::EnqueuedRequest;
use sagamesh_wire::{Digest, StoredRequest, headers, time::now};

use super::{Error, MeshTransport};
use crate::transport::OutgoingCall;

fn value(text: &str) -> Result<HeaderValue, http::Error> {
    Ok(HeaderValue::from_bytes(text.as_bytes())?)
}

impl MeshTransport {
    /// Also gives the values of its secrets.
    pub(super) async fn build(
        &self,
        call: &OutgoingCall,
        origin: &Origin,
        rendered: &Rendered,
    ) -> Result<(Request<Body>, Vec<String>), Error> {
        let spec = call.spec();
        if let Some(enqueued) = &call.start.enqueued {
            return Ok((self.unpack(origin, enqueued)?, Vec::new()));
        }
        let mut request =
            Request::builder().method(&spec.method).uri(&rendered.path).header(header::HOST, origin.authority());
        for (name, value) in &rendered.headers {
            request = request.header(name, value.as_bytes());
        }
        let mut request = request.body(Body::from(rendered.body.clone()))?;
        let headers = request.headers_mut();
        let mut secrets = Vec::new();
        for (name, secret) in &spec.secret_headers {
            let bytes = self.platform.secret(&call.run.namespace, secret).await?;
            let unfit = || Error::SecretUnfit { name: secret.name.clone(), key: secret.key.clone() };
            // A Secret made from a file nearly always ends in a line break.
            let text = str::from_utf8(&bytes).map_err(|_| unfit())?.trim();
            headers.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value(text).map_err(|_| unfit())?);
            secrets.push(text.into());
        }
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("sagamesh/", env!("CARGO_PKG_VERSION"))));
        if spec.method != http::Method::GET {
            // An event has one key even when it is replayed, so that a consumer that keeps keys itself acts once.
            let name = [&call.run.namespace, &call.run.saga, &call.run.name];
            let of_event = call.plan.is_delivery().then(|| Digest::of(name).0);
            headers.entry(headers::IDEMPOTENCY_KEY).or_insert(value(of_event.as_ref().unwrap_or(&call.key))?);
            // Many servers refuse a POST with no length, even an empty one.
            headers.insert(header::CONTENT_LENGTH, rendered.body.len().into());
        }
        Ok((request, secrets))
    }

    fn unpack(&self, origin: &Origin, enqueued: &EnqueuedRequest) -> Result<Request<Body>, Error> {
        if enqueued.key.as_ref().is_some_and(|(_, remembered_until)| now() >= *remembered_until) {
            return Err(Error::KeyExpired);
        }
        let parcel =
            self.key.unseal(&enqueued.sealed).and_then(|bytes| serde_json::from_slice::<StoredRequest>(&bytes).ok());
        let parcel = parcel.ok_or(Error::Sealed)?;
        let request = match parcel.http2 {
            true => {
                Request::builder().version(Version::HTTP_2).uri(format!("http://{}{}", origin.authority(), parcel.path))
            }
            false => Request::builder().uri(&parcel.path),
        };
        let mut request = request.method(parcel.method.as_str()).body(parcel.body.into())?;
        *request.headers_mut() = parcel.headers.to_map();
        headers::take_ours(request.headers_mut());
        Ok(request)
    }
}

/// Adds what only the receiving sidecar is to see.
pub fn address_sidecar(call: &OutgoingCall, headers: &mut HeaderMap, ledgered: bool) -> Result<(), Error> {
    let spec = call.spec();
    match &call.start.enqueued {
        Some(enqueued) => headers.insert(headers::ON_BEHALF_OF, value(&enqueued.caller.uri())?),
        None => headers.insert(headers::SAGA, value(&format!("{}/{}", call.run.namespace, call.run.saga))?),
    };
    if !ledgered {
        return Ok(());
    }
    match call.start.enqueued.as_ref().and_then(|enqueued| enqueued.key.as_ref()) {
        Some(_) => headers.insert(headers::DEDUPLICATE, HeaderValue::from_static("true")),
        None => headers.insert(headers::KEY, value(&call.key)?),
    };
    if spec.idempotent {
        headers.insert(headers::IDEMPOTENT, HeaderValue::from_static("true"));
    }
    for (name, _) in &spec.secret_headers {
        headers.append(headers::SECRET, value(name)?);
    }
    Ok(())
}
