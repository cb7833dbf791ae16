//! The calls that are no requests: publishing an event, and starting a run.

use std::sync::Arc;

use sagamesh_crds::{
    Json,
    events::{CloudEvent, TopicRef},
    saga::{Plan, Rendered},
};
use sagamesh_saga::{Reply, Starter};
use sagamesh_store::RunName;

use super::MeshTransport;
use crate::{Error, PublishError, StartOptions, TopicError, runs::reply_to_start, transport::OutgoingCall};

impl MeshTransport {
    /// The call's key is the event's id, so that a repeat is known for one.
    pub(super) async fn publish(
        &self,
        call: &OutgoingCall,
        topic: &TopicRef,
        kind: &str,
        request: &Rendered,
        trace: &http::HeaderMap,
    ) -> Reply {
        let Some(broker) = &self.publisher else { return Reply::NotDelivered(TopicError::NoBroker.to_string()) };
        let topic = match self.catalog.borrow().reach(&call.run.namespace, topic, true) {
            Ok(topic) => topic,
            Err(error) => return Reply::NotDelivered(error.to_string()),
        };
        let source = format!("{}/sagas/{}", call.run.namespace, call.run.saga);
        let trace = trace.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let data = (!request.body.is_empty()).then(|| Json::parse(request.body.as_bytes())).transpose();
        let event =
            match data.and_then(|data| CloudEvent::new([&source, &call.key, kind], Some(&request.path), data, trace)) {
                Ok(event) => event,
                Err(why) => return Reply::own(413, Some(format!("the event cannot be published: {why}"))),
            };
        match broker.publish(&topic, &event).await {
            Ok(()) => Reply::own(200, None),
            Err(error @ PublishError::TooLarge) => {
                Reply::own(413, Some(format!("the event cannot be published: {error}")))
            }
            Err(PublishError::Unsent(why)) => Reply::NotDelivered(why),
            Err(PublishError::InDoubt(why)) => Reply::Lost(why),
        }
    }

    pub(super) async fn start_run(
        &self,
        call: &OutgoingCall,
        saga: String,
        plan: &Arc<Plan>,
        request: Rendered,
    ) -> Reply {
        let Some(runs) = self.runs.upgrade() else { return Reply::NotDelivered("the engine is stopping".into()) };
        let name = RunName { namespace: call.run.namespace.clone(), saga, name: request.path };
        let options = StartOptions {
            parent: call.start.parent.clone(),
            starter: Some(Starter::Event),
            ..StartOptions::default()
        };
        let started = match Json::parse(request.body.as_bytes()) {
            Ok(input) => runs.begin(&name, plan, input, options).await,
            Err(why) => Err(Error::Invalid(why)),
        };
        reply_to_start(started)
    }
}
