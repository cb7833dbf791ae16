//! Getting a value out of a decision that is made inside a transaction.

use std::sync::Arc;

use parking_lot::Mutex;

/// What the decision came to the last time that it was made, which is the time that was committed.
pub struct Decision<T>(Arc<Mutex<Option<T>>>);

impl<T> Decision<T> {
    /// The function is for the decision to call.
    pub fn new() -> (Self, impl Fn(T)) {
        let slot = Arc::new(Mutex::new(None));
        (Self(slot.clone()), move |value| *slot.lock() = Some(value))
    }

    /// `None` if it was never made.
    pub fn take(self) -> Option<T> {
        self.0.lock().take()
    }
}
