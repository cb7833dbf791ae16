//! Carrying a child's report to its parent, and a parent's cancel to its child.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sagamesh_saga::{ChildOf, ChildReport, Command, Input, Phase, Refusal, Relative, Run, Stop};
use sagamesh_store::RunName;
use tokio::sync::oneshot;

use crate::{Error, drivers::Drivers, histories::unreadable_view};

/// By parent, those that have come since it was last read. A parent has an entry for as long as a task delivers to it.
/// Each delivery reads its whole history, so the reports of a `forEach` go together.
pub type Reports = Mutex<HashMap<RunName, Vec<Waiting>>>;

pub struct Waiting {
    key: String,
    report: ChildReport,
    is_heard: oneshot::Sender<bool>,
}

impl Drivers {
    pub async fn report_to_parent(self: &Arc<Self>, namespace: &str, parent: ChildOf, report: ChildReport) -> Input {
        let name = RunName { namespace: namespace.into(), saga: parent.saga, name: parent.id };
        let (number, (is_heard, heard)) = (report.number, oneshot::channel());
        let deliver = |name: &RunName| {
            tokio::spawn(self.clone().deliver_reports(name.clone()));
            Vec::new()
        };
        self.reports.lock().entry(name).or_insert_with_key(deliver).push(Waiting { key: parent.key, report, is_heard });
        if heard.await == Ok(true) { Input::Reported(number) } else { Input::RelativeAway }
    }

    async fn deliver_reports(self: Arc<Self>, parent: RunName) {
        while let Some(batch) = self.take_reports(&parent) {
            let hear = |run: &mut Run| {
                batch.iter().for_each(|waiting| run.hear_from_child(&waiting.key, &waiting.report, self.clock.now()));
                Ok(())
            };
            let is_heard = self.tell(&parent, hear).await;
            batch.into_iter().for_each(|waiting| _ = waiting.is_heard.send(is_heard));
        }
    }

    fn take_reports(&self, parent: &RunName) -> Option<Vec<Waiting>> {
        let mut reports = self.reports.lock();
        let batch = std::mem::take(reports.get_mut(parent)?);
        if batch.is_empty() {
            reports.remove(parent);
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }

    /// A child that refuses has ended or is past its point of no return, and will report how it ends.
    pub async fn stop_child(&self, parent: &RunName, child: Relative, stop: Stop) -> Input {
        let name = RunName { namespace: parent.namespace.clone(), saga: child.saga, name: child.id };
        let command = match stop {
            Stop::Cancel => Command::Cancel { note: "its parent is being undone".into() },
            Stop::Abandon => Command::Abandon { note: "its parent was abandoned".into() },
        };
        let obey = |run: &mut Run| if run.has_ended() { Ok(()) } else { run.obey(command.clone(), self.clock.now()) };
        if self.tell(&name, obey).await { Input::ChildStopped(stop) } else { Input::RelativeAway }
    }

    /// A child that is older than its start, as after the store went back, reported when its parent had no use for that.
    pub async fn ask_for_report(&self, child: &RunName) -> bool {
        let ask = |run: &mut Run| {
            run.report_again(self.clock.now());
            Ok(())
        };
        self.tell(child, ask).await
    }

    /// Returns false if it is to be tried again.
    async fn tell(&self, name: &RunName, change: impl Fn(&mut Run) -> Result<(), Refusal> + Send + Sync) -> bool {
        let found = match self.histories.find(name).await {
            Ok(Some(found)) => found,
            absent => return absent.is_ok(),
        };
        match self.histories.amend(&found, change).await {
            Ok(Ok(_)) | Err(Error::Conflict(_) | Error::NotFound) => true,
            Ok(Err(unreadable)) => unreadable_view(&found, &unreadable).phase == Phase::Abandoned,
            Err(_) => false,
        }
    }
}
