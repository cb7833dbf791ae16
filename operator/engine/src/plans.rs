//! The definitions that runs started with, stored once each and compiled once each.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sagamesh_crds::saga::Plan;
use sagamesh_saga::Unreadable;
use sagamesh_store::{Definition, DefinitionStore, Result, RunId, Version};
use sagamesh_wire::Digest;

/// When there are more, those that no run is using are dropped.
const CAPACITY: usize = 1024;

pub struct Plans {
    store: Arc<dyn DefinitionStore>,
    by_digest: Mutex<HashMap<String, Arc<Plan>>>,
}

pub fn digest(plan: &Plan) -> String {
    Digest::of([&plan.source]).0
}

impl Plans {
    pub fn new(store: Arc<dyn DefinitionStore>) -> Self {
        Self { store, by_digest: Mutex::default() }
    }

    /// What a run is stored with.
    pub fn define(&self, plan: &Arc<Plan>) -> Definition {
        let digest = digest(plan);
        if !self.by_digest.lock().contains_key(&digest) {
            self.remember(&digest, plan);
        }
        Definition { digest, plan: plan.clone() }
    }

    pub async fn load(&self, digest: &str) -> Result<std::result::Result<Arc<Plan>, Unreadable>> {
        if let Some(plan) = self.by_digest.lock().get(digest) {
            return Ok(Ok(plan.clone()));
        }
        let source = self.store.definition(digest.into()).await?.unwrap_or_default();
        let plan = Plan::restore(&serde_json::from_str(&source).unwrap_or_default());
        Ok(plan
            .inspect(|plan| self.remember(digest, plan))
            .map_err(|errors| Unreadable(format!("its definition: {errors}"))))
    }

    /// For the run's owner, who has seen that its history fits this plan.
    pub async fn redefine(&self, id: RunId, version: Version, plan: &Arc<Plan>) -> Result<()> {
        self.store.redefine(id, version, self.define(plan)).await
    }

    fn remember(&self, digest: &str, plan: &Arc<Plan>) {
        let mut by_digest = self.by_digest.lock();
        if by_digest.len() >= CAPACITY {
            by_digest.retain(|_, plan| Arc::strong_count(plan) > 1);
        }
        by_digest.insert(digest.into(), plan.clone());
    }
}
