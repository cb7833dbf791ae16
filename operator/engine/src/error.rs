//! Why a run cannot be started, read or changed.

use sagamesh_saga::{Phase, Refusal};
use sagamesh_store as store;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such run")]
    NotFound,
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the lock {} is held by run {} of {}", .0.key, .0.run, .0.saga)]
    Locked(store::Blocker),
    #[error("this key has started a run for a client with other credentials")]
    AnotherClient,
    /// With how it ended, where that is known.
    #[error("a run of this name has run before, and its retention has ended; it is not started again")]
    Expired(Option<Phase>),
    #[error("too many runs are in flight")]
    Backlog,
    #[error("the operator is short of memory")]
    Memory,
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Conflict(why) => Self::Conflict(why),
            Refusal::Invalid(why) => Self::Invalid(why),
        }
    }
}
