//! Starting a child run.

use std::{sync::Arc, time::Duration};

use sagamesh_crds::{Json, saga::Rendered};
use sagamesh_saga::{ChildOf, Reply, SelectedEndpoint, Starter};
use sagamesh_store::RunName;

use super::{Runs, StartOptions};
use crate::{
    Error,
    transport::{OutgoingCall, PrepareError, Prepared},
};

/// How many runs there may be above a child.
const MAX_DEPTH: u32 = 5;

impl Runs {
    pub fn prepare_child(
        self: Arc<Self>,
        call: &OutgoingCall,
        saga: &str,
        request: &Rendered,
    ) -> Result<Prepared, PrepareError> {
        let RunName { namespace, saga: parent_saga, name: parent_id } = RunName::clone(&call.run);
        let depth = call.start.child_of().map_or(1, |parent| parent.depth + 1);
        if depth > MAX_DEPTH {
            return Err(PrepareError::Unsendable(format!("children may be nested {MAX_DEPTH} deep at most")));
        }
        let input = Json::parse(request.body.as_bytes()).map_err(PrepareError::Unsendable)?;
        // Without it, a child that has been started is still found.
        let plan = self.drivers.catalog.borrow().saga(&namespace, saga);
        let name = Arc::new(RunName { namespace, saga: saga.into(), name: request.path.clone() });
        if self.drivers.backlog.admit(&name).is_none() {
            return Err(PrepareError::Busy(Error::Backlog.to_string()));
        }
        let locks = call.start.all_locks().filter(|_| call.holds_locks).cloned().collect();
        let (key, sensitive) = (call.key.clone(), call.sensitive.clone());
        let starter = Starter::Parent(ChildOf { saga: parent_saga, id: parent_id, key, depth, locks });
        let options = StartOptions {
            parent: call.start.parent.clone(),
            starter: Some(starter),
            sensitive,
            ..StartOptions::default()
        };
        let send = async move {
            match self.start(&name, plan.as_ref(), input, options, Duration::ZERO).await {
                Err(Error::NotFound) => Reply::NotDelivered(format!("there is no Saga {}", name.saga)),
                Ok(child) if child.phase.is_end() && !self.drivers.ask_for_report(&name).await => {
                    Reply::Lost("its child has ended, and cannot be read for now".into())
                }
                started => reply_to_start(started.map(drop)),
            }
        };
        Ok(Prepared { endpoint: SelectedEndpoint::default(), address: None, send: Box::pin(send) })
    }
}

pub fn reply_to_start(started: Result<(), Error>) -> Reply {
    match started {
        Ok(()) => Reply::own(202, None),
        Err(Error::Invalid(why)) => Reply::own(422, Some(why)),
        Err(Error::Conflict(why)) => Reply::own(409, Some(why)),
        Err(error @ Error::Store(_)) => Reply::Lost(error.to_string()),
        Err(error) => Reply::NotDelivered(error.to_string()),
    }
}
