//! A person abandons a child, and its work is then theirs to put right.

use sagamesh_saga::{Command, Phase};
use sagamesh_wire::time::Clock;

use crate::{
    family::ROOT,
    world::{CALM, World, wait},
};

impl World {
    pub async fn abandon_a_child(&self) {
        while self.now() < CALM {
            let members = self.state().members.len();
            let is_going_on = |&run: &usize| self.stored_run(run).is_some_and(|run| !run.view("s").phase.is_end());
            let children = Vec::from_iter((ROOT + 1..members).filter(is_going_on));
            let Some(child) = self.rng().choice(children) else {
                wait(self.up_to(self.now() / 2 + 50)).await;
                continue;
            };
            self.state().was_repaired = true;
            return self.command(child, Command::Abandon { note: String::new() }).await;
        }
    }

    fn is_abandoned(&self, run: usize) -> bool {
        self.stored_run(run).is_some_and(|run| run.view("s").phase == Phase::Abandoned)
    }

    pub fn is_in_or_below_an_abandoned_run(&self, run: usize) -> bool {
        self.calls_above(run).iter().map(|call| call.run).chain([run]).any(|run| self.is_abandoned(run))
    }

    /// Only the services' records show such an effect, and the manual says that a retry would repeat it.
    pub fn has_abandoned_work_in_doubt(&self) -> bool {
        self.calls_with_truths().into_iter().any(|call| {
            let is_left = self.is_in_or_below_an_abandoned_run(call.run) && self.truth(call).stands;
            is_left
                && self
                    .stored_run(call.run)
                    .is_some_and(|run| run.has_tried(call.id) && run[call.id].response.is_none())
        })
    }
}
