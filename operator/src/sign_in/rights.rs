//! Asking Kubernetes what a user may do with runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use sagamesh_crds::sign_in::User;
use sagamesh_net::rejection::Rejection;
use sagamesh_server::people::{Rights, Verb};
use sagamesh_wire::Code;
use tokio::time::Instant;

use crate::cluster::in_time;

/// An open dashboard asks every second.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
const MAX_REMEMBERED: usize = 10_000;

/// With its namespace, if it is about one.
type Question = (Arc<User>, Verb, Option<String>);

pub struct Reviews {
    client: Client,
    answers: Mutex<HashMap<Question, (bool, Instant)>>,
}

pub struct UserRights {
    pub user: Arc<User>,
    pub reviews: Arc<Reviews>,
}

impl Reviews {
    pub fn new(client: Client) -> Self {
        Self { client, answers: Mutex::default() }
    }

    async fn ask(&self, (user, verb, namespace): Question) -> Result<bool, Rejection> {
        let [group, resource, verb] = ["sagamesh.io", "runs", verb.name()].map(|word| Some(word.into()));
        let resource_attributes = Some(ResourceAttributes { group, resource, verb, namespace, ..Default::default() });
        let User { username: user, uid, groups, extra } = User::clone(&user);
        let spec = SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let reviewed = in_time(Api::all(self.client.clone()).create(&PostParams::default(), &review)).await;
        let unanswered = |error| Rejection::new(Code::Busy, format!("your permissions cannot be checked: {error}"));
        Ok(reviewed.map_err(unanswered)?.status.is_some_and(|status| status.allowed))
    }
}

#[async_trait]
impl Rights for UserRights {
    async fn allow(&self, verb: Verb, namespace: Option<&str>) -> Result<bool, Rejection> {
        // No namespace has a longer name, and an empty one would ask about all.
        if namespace.is_some_and(|name| !(1..=63).contains(&name.len())) {
            return Ok(false);
        }
        let question = (self.user.clone(), verb, namespace.map(String::from));
        let known = self.reviews.answers.lock().get(&question).copied();
        if let Some((is_allowed, _)) = known.filter(|(_, at)| at.elapsed() < REMEMBERED_FOR) {
            return Ok(is_allowed);
        }
        let is_allowed = self.reviews.ask(question.clone()).await?;
        let mut answers = self.reviews.answers.lock();
        if answers.len() >= MAX_REMEMBERED {
            answers.clear();
        }
        answers.insert(question, (is_allowed, Instant::now()));
        Ok(is_allowed)
    }
}
