//! Writing statuses by server-side apply, with an Event for each condition that changes.
//!
//! A status has two owners. A [`Report`] holds its conditions and what is known with them, and [`counters`] the numbers
//! that change by themselves. Neither touches the other's fields.

pub mod counters;

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Time};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    core::object::HasStatus,
    runtime::events::{Event, EventType, Recorder},
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use crate::{NAME, reconcile::observed};

/// The longest note that an Event takes.
const MAX_MESSAGE: usize = 1000;

type Fields = Map<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn new(kind: &'static str, holds: bool, reason: impl Into<String>, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Self { kind, holds, reason: reason.into(), message }
    }

    pub fn not_ready(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new("Ready", false, reason, message)
    }

    fn is_warning(&self) -> bool {
        self.holds == matches!(self.kind, "Failed" | "Stuck")
    }
}

/// The status that a resource should have. The resource stays untyped, since its spec may be one that does not fit.
pub struct Report {
    pub kind: ApiResource,
    pub object: Arc<DynamicObject>,
    /// Without any, the status is known only by running the resource, and [`counters`] reports it.
    pub conditions: Vec<Condition>,
    fields: Fields,
}

/// The fields that a status sets, other than its conditions.
fn stated(status: impl Serialize) -> Fields {
    let Value::Object(mut fields) = json!(status) else { return Fields::new() };
    fields.retain(|name, value| !value.is_null() && name != "conditions");
    fields
}

impl Report {
    pub fn new<K>(object: Arc<DynamicObject>, conditions: Vec<Condition>, status: K::Status) -> Self
    where
        K: Resource<DynamicType = ()> + HasStatus<Status: Serialize>,
    {
        Self { kind: ApiResource::erase::<K>(&()), object, conditions, fields: stated(status) }
    }

    /// Its fields of the status, and the conditions that have changed.
    fn desired(&self, now: jiff::Timestamp) -> (Fields, Vec<&Condition>) {
        let before: Vec<meta::Condition> =
            serde_json::from_value(self.object.data["status"]["conditions"].clone()).unwrap_or_default();
        let (mut conditions, mut changed) = (Vec::new(), Vec::new());
        for condition in &self.conditions {
            let status = if condition.holds { "True" } else { "False" };
            let same = before.iter().find(|old| old.type_ == condition.kind && old.status == status);
            if same.is_none_or(|old| old.reason != condition.reason) {
                changed.push(condition);
            }
            conditions.push(meta::Condition {
                type_: condition.kind.into(),
                status: status.into(),
                reason: condition.reason.clone(),
                message: condition.message.clone(),
                observed_generation: self.object.metadata.generation,
                last_transition_time: same.map_or(Time(now), |old| old.last_transition_time.clone()),
            });
        }
        let mut fields = self.fields.clone();
        fields.insert("conditions".into(), json!(conditions));
        fields.insert("observedGeneration".into(), json!(self.object.metadata.generation));
        (fields, changed)
    }

    pub async fn publish(&self, client: &Client) -> kube::Result<()> {
        let (fields, changed) = self.desired(jiff::Timestamp::now());
        if !self.apply(client, Owner::Report, fields).await? {
            return Ok(());
        }
        let recorder = Recorder::new(client.clone(), NAME.into());
        for condition in changed {
            let event = Event {
                type_: if condition.is_warning() { EventType::Warning } else { EventType::Normal },
                reason: condition.reason.clone(),
                note: Some(condition.message.clone()),
                action: "Reconcile".into(),
                secondary: None,
            };
            recorder.publish(&event, &self.object.object_ref(&self.kind)).await?;
        }
        Ok(())
    }

    /// Makes these the owner's fields of the status. Returns whether it wrote them.
    async fn apply(&self, client: &Client, owner: Owner, fields: Fields) -> kube::Result<bool> {
        if self.is_current(owner, &fields) {
            return Ok(false);
        }
        let (name, namespace) = (self.object.name_any(), self.object.namespace().unwrap_or_default());
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &self.kind);
        let mut desired = DynamicObject::new(&name, &self.kind).data(json!({"status": fields}));
        // Of several replicas that see the same change, the version lets one through.
        desired.metadata.resource_version = self.object.resource_version().filter(|_| owner == Owner::Report);
        let write = async {
            let applied =
                api.patch_status(&name, &PatchParams::apply(owner.name()).force(), &Patch::Apply(desired)).await?;
            // An apply removes only what its own manager wrote, and 0.1.0 wrote statuses under another.
            let left_over =
                owner.fields_of(&self.kind, &applied).into_iter().filter(|(field, _)| !fields.contains_key(field));
            let removals: Fields = left_over.map(|(field, _)| (field, Value::Null)).collect();
            if !removals.is_empty() {
                api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": removals}))).await?;
            }
            Ok(true)
        };
        write.await.or_else(|error| match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Ok(false),
            error => Err(error),
        })
    }

    /// Whether [`publish`](Self::publish) would write.
    fn is_stale(&self) -> bool {
        !self.is_current(Owner::Report, &self.desired(jiff::Timestamp::now()).0)
    }

    fn is_current(&self, owner: Owner, fields: &Fields) -> bool {
        owner.fields_of(&self.kind, &self.object) == *fields
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Report,
    Counters,
}

impl Owner {
    fn of(kind: &str, field: &str) -> Self {
        match (kind, field) {
            ("Saga", "running" | "stuck") | (_, "openBreakers" | "barriers" | "distrustedProbes") => Self::Counters,
            _ => Self::Report,
        }
    }

    /// As a field manager.
    fn name(self) -> &'static str {
        match self {
            Self::Report => NAME,
            Self::Counters => "sagamesh-counters",
        }
    }

    fn fields_of(self, kind: &ApiResource, object: &DynamicObject) -> Fields {
        let status = object.data["status"].as_object().into_iter().flatten();
        let owned = status.filter(|(field, _)| Self::of(&kind.kind, field) == self);
        owned.map(|(field, value)| (field.clone(), value.clone())).collect()
    }
}

/// Brings the statuses to the latest reports, and tries again where that fails.
pub async fn publish_all(client: Client, mut reports: watch::Receiver<Arc<Vec<Report>>>) {
    loop {
        let latest = reports.borrow_and_update().clone();
        let mut has_failed = false;
        for report in latest.iter().filter(|report| !report.conditions.is_empty() && report.is_stale()) {
            has_failed |= observed(&report.kind.kind, &report.object, report.publish(&client)).await.is_err();
        }
        if has_failed {
            tokio::time::sleep(Duration::from_secs(2)).await;
        } else if reports.changed().await.is_err() {
            return;
        }
    }
}
