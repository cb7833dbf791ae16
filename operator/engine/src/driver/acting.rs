//! Carrying out what a driver has decided, once that is on disk.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use sagamesh_crds::saga::Rendered;
use sagamesh_saga::{Effect, Input, Reply, Ticket};

use super::{Done, Driver};
use crate::{
    Transport,
    transport::{OutgoingCall, Role},
};

/// For a poll or a reminder that provably was not delivered, as when its token had just been revoked.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// A request that no step's outcome rests on, so that it needs no record of where it went.
async fn send_aside(transport: Arc<dyn Transport>, call: OutgoingCall, request: Rendered) -> Reply {
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let reply = match transport.clone().prepare(call.clone(), &request, false).await {
            Ok(prepared) => prepared.send.await,
            Err(error) => Reply::NotDelivered(error.to_string()),
        };
        match (&reply, pauses.next()) {
            (Reply::NotDelivered(_), Some(pause)) => tokio::time::sleep(pause).await,
            _ => return reply,
        }
    }
}

impl Driver {
    pub fn act(&mut self) {
        for (ticket, prepared) in std::mem::take(&mut self.sends) {
            let withheld = || Box::pin(std::future::ready(Reply::NotDelivered("the run was paused".into())));
            let send = if self.is_paused() { withheld() } else { prepared.send };
            self.answer(ticket, send.map(Input::Replied));
        }
        for (ticket, key, request) in std::mem::take(&mut self.reminders) {
            let call = OutgoingCall { role: Role::Reminder, key, ..self.outgoing(ticket) };
            self.answer(ticket, send_aside(self.drivers.transport.clone(), call, request).map(Input::Reminded));
        }
        for (ticket, effect) in std::mem::take(&mut self.effects) {
            self.carry_out(ticket, effect);
        }
    }

    fn carry_out(&mut self, ticket: Ticket, effect: Effect) {
        let (drivers, name) = (self.drivers.clone(), self.name.clone());
        match effect {
            Effect::Investigate { ledger, pods, is_overdue } => {
                let call = self.outgoing(ticket);
                self.answer(
                    ticket,
                    async move { drivers.investigator.investigate(call, ledger, pods, is_overdue).await },
                );
            }
            Effect::Probe { request, quiet } => {
                let call = self.outgoing(ticket);
                self.answer(ticket, async move { drivers.investigator.probe(call, request, quiet).await });
            }
            Effect::Poll { request, is_last } => {
                let call = OutgoingCall { role: Role::Poll, ..self.outgoing(ticket) };
                let polling = send_aside(drivers.transport.clone(), call, request);
                self.answer(ticket, polling.map(move |reply| Input::Polled { reply, is_last }));
            }
            Effect::StopChild { child, stop } => {
                self.answer(ticket, async move { drivers.stop_child(&name, child, stop).await });
            }
            Effect::Report(report) => {
                let parent = self.run.child_of().expect("only a child reports").clone();
                self.answer(ticket, async move { drivers.report_to_parent(&name.namespace, parent, report).await });
            }
            Effect::SelectEndpoint { .. } | Effect::Remind { .. } => {
                unreachable!("its intent is recorded before the save")
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, input: impl Future<Output = Input> + Send + 'static) {
        self.spawn(input.map(move |input| Done::Input(ticket, input)));
    }
}
