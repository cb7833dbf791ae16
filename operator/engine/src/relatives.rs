//! Carrying a child's report to its parent, and a parent's cancel to its child.

use sagamesh_saga::{ChildOf, ChildReport, Command, Input, Phase, Refusal, Relative, Run, Stop};
use sagamesh_store::RunName;

use crate::{Error, drivers::Drivers, histories::unreadable_view};

impl Drivers {
    pub async fn report_to_parent(&self, namespace: &str, parent: &ChildOf, report: ChildReport) -> Input {
        let name = RunName { namespace: namespace.into(), saga: parent.saga.clone(), name: parent.id.clone() };
        let hear = |run: &mut Run| {
            run.hear_from_child(&parent.key, &report, self.clock.now());
            Ok(())
        };
        if self.tell(&name, hear).await { Input::Reported(report.number) } else { Input::RelativeAway }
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
