//! Tasks that a process cannot do without. One that ends would leave it looking healthy while a part is dead.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::task::JoinHandle;

/// `EX_SOFTWARE`
const EXIT_STATUS: i32 = 70;

/// If the task returns or panics, the process ends. To abort it, or to shut its runtime down, is no failure.
pub fn supervise(name: &'static str, task: impl Future + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(async move {
        drop(AssertUnwindSafe(task).catch_unwind().await);
        exit(name)
    })
}

/// For a task or a thread that has ended though it must not.
pub fn exit(name: &str) -> ! {
    tracing::error!(task = name, "a task has ended that the process cannot do without; exiting");
    std::process::exit(EXIT_STATUS)
}

#[cfg(test)]
mod tests {
    use std::{env, future::pending, process::Command};

    use super::*;
    use crate::drain::Drain;

    /// Runs itself again for each way to end, since the subject is the end of a process.
    #[tokio::test]
    async fn only_a_task_that_returns_or_panics_ends_the_process() {
        match env::var("ENDING").as_deref() {
            Ok("returns") => supervise("it", async {}).await.unwrap(),
            Ok("panics") => supervise("it", async { panic!("on purpose") }).await.unwrap(),
            Ok("is aborted") => {
                let task = supervise("it", pending::<()>());
                task.abort();
                assert!(task.await.unwrap_err().is_cancelled());
            }
            Ok(ending) => {
                let drain = Drain::default();
                drain.supervise("it", if ending == "is drained" { pending().boxed() } else { async {}.boxed() });
                tokio::task::yield_now().await;
                drain.finish(std::time::Duration::from_mins(1)).await;
            }
            Err(_) => {
                for (ending, status) in [
                    ("returns", 70),
                    ("panics", 70),
                    ("is aborted", 0),
                    ("is drained", 0),
                    ("returns before a drain", 70),
                ] {
                    let again = Command::new(env::current_exe().unwrap())
                        .arg("ends_the_process")
                        .env("ENDING", ending)
                        .output();
                    assert_eq!(again.unwrap().status.code(), Some(status), "{ending}");
                }
            }
        }
    }
}
