//! `Outbox`, `Subscription` and `Topic`, and the events that pass between them.

mod cloud_event;
mod outbox;
mod subscription;
mod topic;

pub use cloud_event::CloudEvent;
pub use outbox::{Columns, Outbox, OutboxSpec, OutboxStatus};
pub use subscription::{
    Intake, OnFailure, Subscription, SubscriptionSpec, SubscriptionStatus, deliveries_of, subscription_of,
};
pub use topic::{Topic, TopicName, TopicRef, TopicSpec};
