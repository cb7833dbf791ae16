//! Sending spans to a collector, as OTLP over HTTP in JSON. No run ever waits for that: spans are dropped instead.

use std::{
    str::FromStr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{Request, header};
use sagamesh_crds::{
    Json,
    template::{Origin, Url},
};
use sagamesh_net::{
    memory::Memory,
    pool::{Outgoing, Pool},
    task::supervise,
};
use sagamesh_saga::{Phase, Reply, RunView, Start, without_values};
use sagamesh_store::RunName;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    egress::{Egress, Outside},
    metrics::METRICS,
    transport::OutgoingCall,
};

const QUEUE: usize = 16_384;
const BATCH: usize = 512;
const GATHER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Read from its base URL, such as `http://collector.tracing:4318`.
#[derive(Clone)]
pub struct Collector {
    origin: Origin,
    path: String,
}

impl FromStr for Collector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::compile(text).map_err(|_| "write a URL such as http://localhost:4318")?;
        let base = url.render(&Json::null())?;
        let path = format!("{}/v1/traces", base.trim_end_matches('/').trim_end_matches("/v1/traces"));
        Ok(Self { origin: url.origin, path })
    }
}

pub struct Span {
    name: String,
    ids: [String; 3],
    is_call: bool,
    during: [SystemTime; 2],
    attributes: Vec<(&'static str, Value)>,
    failure: Option<String>,
}

impl Span {
    /// `None` for a run that has not ended, or is not sampled.
    pub fn of_run(name: &RunName, start: &Start, view: &RunView) -> Option<Self> {
        let parent = start.parent_span_id().unwrap_or_default();
        let attributes = vec![
            ("sagamesh.namespace", json!(name.namespace)),
            ("sagamesh.run.id", json!(name.name)),
            ("sagamesh.run.phase", json!(view.phase)),
        ];
        Some(Self {
            name: format!("saga {}", name.saga),
            ids: [start.trace_id(), start.span_id(), parent].map(String::from),
            is_call: false,
            during: [view.started_at.into(), view.ended_at.filter(|_| start.is_sampled())?.into()],
            attributes,
            failure: (view.phase != Phase::Completed)
                .then(|| without_values(view.reason.as_deref().unwrap_or_default()).into()),
        })
    }

    pub fn of_attempt(attempt: &OutgoingCall, id: String, took: Duration, reply: &Reply) -> Self {
        let (call, start) = (attempt.spec(), &attempt.start);
        let name = format!("{} {}", attempt.direction(), attempt.step().name);
        let status = match reply {
            Reply::Response { response, .. } => Ok(response.status),
            Reply::NotDelivered(why) | Reply::Lost(why) | Reply::Spent(why) | Reply::TimedOut(why) => Err(why),
        };
        let mut attributes = vec![
            ("http.request.method", json!(call.method.as_str())),
            ("server.address", json!(call.origin().map_or("", |origin| &origin.host))),
        ];
        attributes.extend(status.ok().map(|status| ("http.response.status_code", json!(status))));
        let failure =
            status.map_or_else(|why| Some(why.into()), |code| (code >= 400).then(|| format!("answered {code}")));
        let (ids, now) = ([start.trace_id().into(), id, start.span_id().into()], SystemTime::now());
        Self { name, ids, is_call: true, during: [now - took, now], attributes, failure }
    }

    fn encode(self) -> Value {
        const INTERNAL: u8 = 1;
        const CLIENT: u8 = 3;
        const ERROR: u8 = 2;
        let nanos =
            |at: SystemTime| at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos().to_string();
        let ([trace, span, parent], [start, end]) = (self.ids, self.during.map(nanos));
        json!({
            "name": self.name, "traceId": trace, "spanId": span, "parentSpanId": parent,
            "kind": if self.is_call { CLIENT } else { INTERNAL },
            "startTimeUnixNano": start, "endTimeUnixNano": end,
            "attributes": Vec::from_iter(self.attributes.into_iter().map(attribute)),
            "status": self.failure.map_or(json!({}), |message| json!({"code": ERROR, "message": message})),
        })
    }
}

fn attribute((key, value): (&str, Value)) -> Value {
    let value = if value.is_number() { json!({"intValue": value.to_string()}) } else { json!({"stringValue": value}) };
    json!({"key": key, "value": value})
}

#[derive(Clone)]
pub struct Exporter(mpsc::Sender<Span>);

impl Exporter {
    pub fn spawn(collector: Collector) -> Self {
        let (spans, mut queue) = mpsc::channel(QUEUE);
        let pool = Outside::open(Arc::new(Egress { loopback: true, ..Egress::default() }), collector.origin.clone());
        supervise("exporting spans", async move {
            let (mut batch, mut was_failing) = (Vec::new(), false);
            while let count @ 1.. = queue.recv_many(&mut batch, BATCH).await {
                let result = collector.send(&pool, std::mem::take(&mut batch)).await;
                let outcome = if result.is_ok() { "exported" } else { "dropped" };
                METRICS.spans.with_label_values(&[outcome]).inc_by(count as u64);
                if let (false, Err(error)) = (std::mem::replace(&mut was_failing, result.is_err()), result) {
                    tracing::warn!(error, "the trace collector does not take spans");
                }
                if count < BATCH {
                    tokio::time::sleep(GATHER).await;
                }
            }
            // The engine has been dropped, which is no failure of this task.
            std::future::pending::<()>().await;
        });
        Self(spans)
    }

    pub fn export(&self, span: Span) {
        if self.0.try_send(span).is_err() {
            METRICS.spans.with_label_values(&["dropped"]).inc();
        }
    }
}

impl Collector {
    async fn send(&self, pool: &Pool, spans: Vec<Span>) -> Result<(), String> {
        let spans = Vec::from_iter(spans.into_iter().map(Span::encode));
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": [attribute(("service.name", json!("sagamesh")))]},
            "scopeSpans": [{"scope": {"name": "sagamesh", "version": env!("CARGO_PKG_VERSION")}, "spans": spans}],
        }]});
        let request = Request::post(&self.path).header(header::HOST, self.origin.authority());
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body.to_string().into());
        let outgoing = Outgoing::new(request.map_err(|error| error.to_string())?, true, &Memory::default());
        let response =
            Outside::send(pool, &outgoing, Instant::now() + TIMEOUT).await.map_err(|rejection| rejection.detail)?;
        if response.status().is_success() { Ok(()) } else { Err(format!("it answered {}", response.status())) }
    }
}
