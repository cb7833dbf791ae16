//! Finding runs by what the store lists of them, without reading their histories.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use sagamesh_saga::RunView;
use sagamesh_store::{Filter, Listed, Matches, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Catalog, Error, histories::show_pause, plans};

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
        let limit = filter.limit;
        let mut listed = self.store.list(Filter { limit: limit + 1, ..filter }).await?;
        let has_more = listed.drain(limit.min(listed.len())..).count() > 0;
        let next = listed.last().filter(|_| has_more).map(|last| last.id.row.to_string());
        Ok(Page { items: self.views(listed).await?.into_iter().map(|(_, view)| view).collect(), next })
    }

    /// The newest runs of these sagas that the text finds, each with its namespace, and how many there are.
    pub async fn search(
        &self,
        text: &str,
        sagas: Vec<(String, String)>,
        limit: usize,
    ) -> Result<(Vec<(String, RunView)>, usize), Error> {
        let Matches { runs, total } = self.store.search(text.into(), sagas, limit).await?;
        Ok((self.views(runs).await?, total))
    }

    /// Each with its namespace.
    async fn views(&self, listed: Vec<Listed>) -> Result<Vec<(String, RunView)>, Error> {
        let (mut views, mut by_saga) = (Vec::new(), HashMap::new());
        for Listed { id, namespace, definition, summary } in listed {
            let Ok(listed) = serde_json::from_str(&summary) else { continue };
            let mut view = RunView { definition, ..listed };
            show_pause(&mut view, &self.store.watch_pauses().borrow(), &namespace, id.row);
            let revisions = match by_saga.entry((namespace.clone(), view.saga.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.revisions(&namespace, &view.saga).await?),
            };
            revisions.show(&mut view);
            views.push((namespace, view));
        }
        Ok(views)
    }

    pub async fn revisions(&self, namespace: &str, saga: &str) -> Result<Revisions, Error> {
        let current = self.catalog.borrow().plan(namespace, saga).map(|plan| plans::digest(&plan));
        Ok(Revisions { digests: self.store.revisions(namespace.into(), saga.into()).await?, current })
    }
}

/// The definitions that one saga's runs have used.
pub struct Revisions {
    digests: Vec<String>,
    current: Option<String>,
}

impl Revisions {
    pub fn show(&self, run: &mut RunView) {
        run.revision = self.digests.iter().position(|digest| *digest == run.definition).map(|index| index + 1);
        run.outdated = self.current.as_ref().is_some_and(|current| *current != run.definition);
    }
}
