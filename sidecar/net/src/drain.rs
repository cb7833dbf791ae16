//! Stopping without losing work.

use std::{io, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::task;

/// Tells tasks to finish what they have begun, and waits for them.
#[derive(Clone, Default)]
pub struct Drain {
    begun: CancellationToken,
    tasks: TaskTracker,
}

impl Drain {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Runs a task until the drain begins. If it ends before that, the process does.
    pub fn supervise(&self, name: &'static str, task: impl Future + Send + 'static) {
        let begun = self.begun.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = begun.cancelled() => {}
                _ = AssertUnwindSafe(task).catch_unwind() => task::exit(name),
            }
        });
    }

    /// Begins when this one does, or earlier by itself.
    pub fn part(&self) -> Self {
        Self { begun: self.begun.child_token(), tasks: self.tasks.clone() }
    }

    pub fn begin(&self) {
        self.begun.cancel();
    }

    pub async fn begun(&self) {
        self.begun.cancelled().await;
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_cancelled()
    }

    /// Begins at once, and resolves when the tasks have ended.
    pub fn finish(&self, deadline: Duration) -> impl Future<Output = ()> {
        self.begin();
        self.tasks.close();
        async move {
            if tokio::time::timeout(deadline, self.tasks.wait()).await.is_err() {
                tracing::warn!(unfinished = self.tasks.len(), "the drain's deadline has come");
            }
        }
    }
}

/// Resolves on SIGTERM or SIGINT.
pub async fn termination() -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
