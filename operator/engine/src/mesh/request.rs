//! From a rendered request to the one that is sent.

use http::{HeaderMap, HeaderName, HeaderValue, Request, Version, header};
use sagamesh_crds::{
    saga::{CallPlan, Rendered, SecretRef},
    template::Origin,
};
use sagamesh_net::body::Body;
use sagamesh_saga::EnqueuedRequest;
use sagamesh_store::RunName;
use sagamesh_wire::{Digest, StoredRequest, headers, time::now};

use super::{Error, MeshTransport, oauth2::Token};
use crate::transport::OutgoingCall;

pub const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("sagamesh/", env!("CARGO_PKG_VERSION")));

fn unfit(secret: &SecretRef) -> Error {
    Error::SecretUnfit { name: secret.name.clone(), key: secret.key.clone() }
}

/// Tells the receiving sidecar who is calling, for a policy's `allow`.
pub fn name_saga(run: &RunName, headers: &mut HeaderMap) -> Result<(), Error> {
    headers.insert(headers::SAGA, value(&format!("{}/{}", run.namespace, run.saga))?);
    Ok(())
}

fn value(text: &str) -> Result<HeaderValue, http::Error> {
    Ok(HeaderValue::from_bytes(text.as_bytes())?)
}

impl MeshTransport {
    /// Without its credentials.
    pub(super) fn build(
        &self,
        call: &OutgoingCall,
        origin: &Origin,
        rendered: &Rendered,
    ) -> Result<Request<Body>, Error> {
        let spec = call.spec();
        if let Some(enqueued) = &call.start.enqueued {
            return self.unpack(origin, enqueued);
        }
        let mut request =
            Request::builder().method(&spec.method).uri(&rendered.path).header(header::HOST, origin.authority());
        for (name, value) in &rendered.headers {
            request = request.header(name, value.as_bytes());
        }
        let mut request = request.body(Body::from(rendered.body.clone()))?;
        let headers = request.headers_mut();
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
        if call.may_have_effect() {
            // An event has one key even when it is replayed, so that a consumer that keeps keys itself acts once.
            let name = [&call.run.namespace, &call.run.saga, &call.run.name];
            let key = if call.plan.is_delivery() { Digest::of(name).0 } else { call.start.idempotency_key(&call.key) };
            headers.entry(headers::IDEMPOTENCY_KEY).or_insert(value(&key)?);
        }
        if spec.method != http::Method::GET {
            // Many servers refuse a POST with no length, even an empty one.
            headers.insert(header::CONTENT_LENGTH, rendered.body.len().into());
        }
        Ok(request)
    }

    pub(super) async fn secret_text(&self, namespace: &str, secret: &SecretRef) -> Result<String, Error> {
        let bytes = self.platform.secret(namespace, secret).await?;
        // A Secret made from a file nearly always ends in a line break.
        Ok(str::from_utf8(&bytes).map_err(|_| unfit(secret))?.trim().into())
    }

    pub(super) async fn add_credentials(
        &self,
        run: &RunName,
        spec: &CallPlan,
        headers: &mut HeaderMap,
    ) -> Result<Option<Token>, Error> {
        for (name, secret) in &spec.secret_headers {
            let text = value(&self.secret_text(&run.namespace, secret).await?).map_err(|_| unfit(secret))?;
            headers.insert(HeaderName::try_from(name).map_err(|_| unfit(secret))?, text);
        }
        let Some(oauth2) = &spec.oauth2 else { return Ok(None) };
        let token = Box::pin(self.token(run, oauth2)).await?;
        headers.insert(header::AUTHORIZATION, token.header.clone());
        Ok(Some(token))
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
        Some(enqueued) => _ = headers.insert(headers::ON_BEHALF_OF, value(&enqueued.caller.uri())?),
        None => name_saga(&call.run, headers)?,
    }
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
    for name in
        spec.secret_headers.iter().map(|(name, _)| name.as_str()).chain(spec.oauth2.as_ref().map(|_| "authorization"))
    {
        headers.append(headers::SECRET, value(name)?);
    }
    Ok(())
}
