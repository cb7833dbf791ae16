//! A person pauses the run, or the store goes back and a person follows the manual.

use sagamesh_saga::Command;
use sagamesh_store::Cause;
use sagamesh_wire::time::Clock;

use crate::{
    family::{Member, ROOT},
    world::{QUIET, World, wait},
};

impl World {
    pub async fn pause(&self) {
        for pauses in [true, false] {
            self.switch(pauses).await;
            wait(self.up_to(60_000)).await;
        }
    }

    async fn switch(&self, pauses: bool) {
        self.write(|database| database.switch(pauses, Cause::Person, self.now()));
        wait(self.up_to(1000)).await;
        self.tell_replicas_of_pauses();
    }

    /// The replicas are not told. Each finds out by itself, when it next writes.
    pub async fn go_back(&self) {
        let backup = self.state().database.clone();
        let (backed_up_at, effects) = (self.now(), self.effects());
        let lag = *self.rng().choice(&[30, 300, 10_000]).unwrap();
        wait(self.up_to(lag)).await;
        let stride = self.up_to(1 << 20);
        self.write(|database| database.go_back_to(backup, backed_up_at, stride));
        self.state().has_gone_back = true;

        wait(QUIET / 2).await;
        let has_got_further = self.effects() != effects || self.has_lost_a_child();
        for run in self.runs_that_no_parent_knows().into_iter().filter(|&run| run != ROOT || has_got_further) {
            self.command(run, Command::Abandon { note: "it had got further".into() }).await;
        }
        // Their children are abandoned with them, which takes a moment.
        wait(10_000).await;
        self.switch(false).await;
    }

    /// The first run, and any child whose start its parent's history has lost.
    fn runs_that_no_parent_knows(&self) -> Vec<usize> {
        let members = self.state().members.clone();
        let is_known = |member: &Member| {
            let parent = member.parent.and_then(|call| self.stored_run(call.run));
            parent.is_some_and(|parent| parent.children().iter().any(|child| child.id == member.name.name))
        };
        (0..members.len()).filter(|&run| !is_known(&members[run])).collect()
    }

    fn has_lost_a_child(&self) -> bool {
        let members = self.state().members.clone();
        let stored =
            Vec::from_iter((0..members.len()).filter_map(|run| Some((&members[run].name.name, self.stored_run(run)?))));
        let mut children = stored.iter().flat_map(|(_, run)| run.children());
        children.any(|child| stored.iter().all(|(id, _)| **id != child.id))
    }

    /// What the services' own records show.
    fn effects(&self) -> Vec<impl PartialEq + use<>> {
        let state = self.state();
        let touched = state
            .truths
            .iter()
            .filter(|(_, truth)| truth.times_done > 0 || truth.undo_arrived || truth.promised || truth.has_declined);
        touched
            .map(|(&call, truth)| {
                (call, truth.stands, truth.times_done, truth.times_undone, truth.undo_arrived, truth.has_declined)
            })
            .collect()
    }
}
