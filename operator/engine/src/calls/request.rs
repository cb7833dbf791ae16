//! From a rendered request to the one that is sent.

use http::{HeaderName, HeaderValue, Request, Version, header};
use sagamesh_crds::{
    saga::{self, Mode, Rendered},
    template::Origin,
};
use sagamesh_net::body::Body;
use sagamesh_wire::{Digest, Parcel, headers};

use super::Job;
use crate::{now, run::Errand};

fn value(text: &str) -> Result<HeaderValue, String> {
    HeaderValue::from_bytes(text.as_bytes()).map_err(|error| error.to_string())
}

impl Job {
    /// Also gives the values of its secrets.
    pub(super) async fn build(
        &self,
        spec: &saga::Call,
        origin: &Origin,
        rendered: &Rendered,
    ) -> Result<(Request<Body>, Vec<String>), String> {
        if let Some(errand) = &self.start.errand {
            return Ok((self.unpack(origin, errand)?, Vec::new()));
        }
        let mut request =
            Request::builder().method(&spec.method).uri(&rendered.path).header(header::HOST, origin.authority());
        for (name, value) in &rendered.headers {
            request = request.header(name, value.as_bytes());
        }
        let mut request = request.body(Body::from(rendered.body.clone())).map_err(|error| error.to_string())?;
        let fields = request.headers_mut();
        let mut secrets = Vec::new();
        for (name, secret) in &spec.secret_headers {
            let bytes = self.engine.calls.surroundings.secret(&self.name.namespace, secret).await?;
            let unfit = || format!("the value of {} in the Secret {} cannot go in a header", secret.key, secret.name);
            // A Secret made from a file nearly always ends in a line break.
            let text = str::from_utf8(&bytes).map_err(|_| unfit())?.trim();
            fields.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value(text).map_err(|_| unfit())?);
            secrets.push(text.into());
        }
        fields
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("sagamesh/", env!("CARGO_PKG_VERSION"))));
        if spec.method != http::Method::GET {
            // An event has one key even when it is replayed, so that a consumer that keeps keys itself acts once.
            let name = [&self.name.namespace, &self.name.saga, &self.name.name];
            let of_event = matches!(self.plan.mode, Mode::Delivery(_)).then(|| Digest::of(name).0);
            fields.entry(headers::IDEMPOTENCY_KEY).or_insert(value(of_event.as_ref().unwrap_or(&self.key))?);
            // Many servers refuse a POST with no length, even an empty one.
            fields.insert(header::CONTENT_LENGTH, rendered.body.len().into());
        }
        Ok((request, secrets))
    }

    fn unpack(&self, origin: &Origin, errand: &Errand) -> Result<Request<Body>, String> {
        if errand.key.as_ref().is_some_and(|(_, remembered_until)| now() >= *remembered_until) {
            return Err("the key's ttl has passed, so the ledger could no longer tell a repeat".into());
        }
        let parcel =
            self.engine.secret.unseal(&errand.sealed).and_then(|bytes| serde_json::from_slice::<Parcel>(&bytes).ok());
        let parcel = parcel.ok_or("the request was sealed with a key that this operator does not have")?;
        let request = match parcel.http2 {
            true => {
                Request::builder().version(Version::HTTP_2).uri(format!("http://{}{}", origin.authority(), parcel.path))
            }
            false => Request::builder().uri(&parcel.path),
        };
        let mut request =
            request.method(parcel.method.as_str()).body(parcel.body.into()).map_err(|error| error.to_string())?;
        *request.headers_mut() = parcel.headers.to_map();
        headers::take_ours(request.headers_mut());
        Ok(request)
    }

    /// Adds what only the receiving sidecar is to see.
    pub(super) fn address_sidecar(
        &self,
        spec: &saga::Call,
        request: &mut Request<Body>,
        ledgered: bool,
    ) -> Result<(), String> {
        let fields = request.headers_mut();
        match &self.start.errand {
            Some(errand) => fields.insert(headers::ON_BEHALF_OF, value(&errand.caller.uri())?),
            None => fields.insert(headers::SAGA, value(&format!("{}/{}", self.name.namespace, self.name.saga))?),
        };
        if !ledgered {
            return Ok(());
        }
        match self.start.errand.as_ref().and_then(|errand| errand.key.as_ref()) {
            Some(_) => fields.insert(headers::DEDUPLICATE, HeaderValue::from_static("true")),
            None => fields.insert(headers::KEY, value(&self.key)?),
        };
        if spec.idempotent {
            fields.insert(headers::IDEMPOTENT, HeaderValue::from_static("true"));
        }
        for (name, _) in &spec.secret_headers {
            fields.append(headers::SECRET, value(name)?);
        }
        Ok(())
    }
}
