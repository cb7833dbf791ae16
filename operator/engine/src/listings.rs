//! Finding runs by what the store lists of them, without reading their histories.

use std::sync::Arc;

use sagamesh_saga::RunView;
use sagamesh_store::{Filter, Listed, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Catalog, Error, histories::show_pause};

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<RunView>,
    /// Where the next page starts, if there is one.
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

#[derive(Clone)]
pub struct Listings {
    pub(crate) store: Arc<Store>,
    pub(crate) catalog: watch::Receiver<Arc<Catalog>>,
}

impl Listings {
    pub(crate) fn new(store: Arc<Store>, catalog: watch::Receiver<Arc<Catalog>>) -> Self {
        Self { store, catalog }
    }

    pub async fn list(&self, filter: Filter) -> Result<Page, Error> {
        let (limit, namespace) = (filter.limit, filter.namespace.clone());
        let mut listed = self.store.list(Filter { limit: limit + 1, ..filter }).await?;
        let has_more = listed.drain(limit.min(listed.len())..).count() > 0;
        let next = listed.last().filter(|_| has_more).map(|last| last.id.row.to_string());
        Ok(Page { items: listed.iter().filter_map(|run| self.view(&namespace, run)).collect(), next })
    }

    /// The runs of any namespace whose ids start with this text, each with its namespace.
    pub async fn search(&self, prefix: &str) -> Result<Vec<(String, RunView)>, Error> {
        let found = self.store.search(prefix.replace('\0', ""), 50).await?.into_iter();
        Ok(found.filter_map(|(namespace, run)| self.view(&namespace, &run).map(|view| (namespace, view))).collect())
    }

    fn view(&self, namespace: &str, run: &Listed) -> Option<RunView> {
        let mut view = serde_json::from_str(&run.summary).ok()?;
        show_pause(&mut view, &self.store.watch_pauses().borrow(), namespace, run.id.row);
        Some(view)
    }
}
