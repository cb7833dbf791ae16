//! The calls that are no requests: publishing an event, and starting a run.

use std::sync::Arc;

use futures::future::BoxFuture;
use sagamesh_crds::{
    Json,
    events::{CloudEvent, TopicRef},
    saga::{Plan, Rendered},
};
use sagamesh_store::RunName;

use super::Job;
use crate::{
    Error,
    events::Unpublished,
    operations::Opening,
    run::{Reply, Response, Starter},
};

fn answer(status: u16, detail: Option<String>) -> Reply {
    Reply::Answer {
        response: Response { body: Json::of(&detail), ..Response::bare(status) },
        declines: false,
        retry_after: None,
    }
}

impl Job {
    /// The call's key is the event's id, so that a repeat is known for one.
    pub(super) async fn publish(
        &self,
        topic: &TopicRef,
        kind: &str,
        request: &Rendered,
        trace: &http::HeaderMap,
    ) -> Reply {
        let (broker, topic) = match self.engine.events.reach(&self.name.namespace, topic, true) {
            Ok(reached) => reached,
            Err(trouble) => return Reply::NotDelivered(trouble.message),
        };
        let source = format!("{}/sagas/{}", self.name.namespace, self.name.saga);
        let trace = trace.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let data = (!request.body.is_empty()).then(|| Json::parse(request.body.as_bytes())).transpose();
        let event =
            match data.and_then(|data| CloudEvent::new([&source, &self.key, kind], Some(&request.path), data, trace)) {
                Ok(event) => event,
                Err(why) => return answer(413, Some(format!("the event cannot be published: {why}"))),
            };
        match broker.publish(&topic, &event).await {
            Ok(()) => answer(200, None),
            Err(Unpublished::TooLarge) => answer(413, Some("the event is larger than the broker's max_payload".into())),
            Err(Unpublished::Unsent(trouble)) => Reply::NotDelivered(trouble.message),
            Err(Unpublished::InDoubt(trouble)) => Reply::Lost(trouble.message),
        }
    }

    /// Boxed, since the run that this starts makes calls like this one.
    pub(super) fn start_run<'a>(
        &'a self,
        saga: &'a str,
        plan: &'a Arc<Plan>,
        request: &'a Rendered,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let name =
                RunName { namespace: self.name.namespace.clone(), saga: saga.into(), name: request.path.clone() };
            let opening =
                Opening { parent: self.start.parent.clone(), starter: Some(Starter::Event), ..Opening::default() };
            let started = match Json::parse(request.body.as_bytes()) {
                Ok(input) => self.engine.begin(&name, plan, input, opening).await,
                Err(why) => Err(Error::Invalid(why)),
            };
            match started {
                Ok(_) => answer(202, None),
                Err(Error::Invalid(why)) => answer(422, Some(why)),
                Err(Error::Conflict(why)) => answer(409, Some(why)),
                Err(error @ Error::Store(_)) => Reply::Lost(error.to_string()),
                Err(error) => Reply::NotDelivered(error.to_string()),
            }
        })
    }
}
