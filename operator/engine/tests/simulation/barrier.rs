//! The services' barrier table, with transactions that begin and commit late.

use std::collections::HashMap;

use async_trait::async_trait;
use sagamesh_ledger::BarrierTables;
use sagamesh_store::{BarrierName, DistrustStore, barrier::Row};
use sagamesh_wire::{
    ClaimId,
    time::{Clock, Millis},
};
use serde_json::Value;

use crate::{
    replica::Process,
    world::{World, wait},
};

#[derive(Default)]
pub struct Table {
    /// `None` while the transaction that inserted it is open.
    rows: HashMap<ClaimId, Option<Row>>,
    pub away_until: Millis,
    pub distrust: Option<String>,
    pub has_settled: bool,
}

impl World {
    /// False if the token is taken, which fails the transaction.
    pub fn insert_token(&self, token: Option<ClaimId>) -> bool {
        let rows = &mut self.state().barrier.rows;
        token.is_none_or(|token| rows.entry(token).or_default().is_none())
    }

    pub fn commit(&self, token: Option<ClaimId>, status: u16, body: Value) {
        // Not every service stores its response.
        let row = Row::Committed {
            status: (status != 200 || self.one_in(2)).then_some(status),
            body: (!self.one_in(5)).then(|| body.to_string()),
        };
        self.state().barrier.rows.extend(token.map(|token| (token, Some(row))));
    }

    pub fn roll_back(&self, token: Option<ClaimId>) {
        self.state().barrier.rows.retain(|held, _| Some(*held) != token);
    }
}

impl Process {
    /// The statement may count though its reply is lost.
    async fn ask_table<T>(&self, statement: impl FnOnce(&mut Table) -> Option<T>) -> Option<T> {
        let world = &self.world;
        wait(world.delay()).await;
        self.may_crash().await;
        let reply =
            Some(&mut world.state().barrier).filter(|table| world.now() >= table.away_until).and_then(statement);
        wait(world.delay()).await;
        self.may_crash().await;
        reply.filter(|_| !world.fault(0.05))
    }
}

#[async_trait]
impl BarrierTables for Process {
    fn has(&self, _: &BarrierName) -> bool {
        self.world.has_barrier
    }

    async fn fence(&self, _: &BarrierName, token: ClaimId) -> Option<Row> {
        self.ask_table(|table| {
            table.has_settled = true;
            table.rows.entry(token).or_insert(Some(Row::Tombstone)).clone()
        })
        .await
    }

    async fn rows(&self, _: &BarrierName, tokens: &[ClaimId]) -> Option<HashMap<ClaimId, Row>> {
        self.ask_table(|table| {
            Some(tokens.iter().filter_map(|token| Some((*token, table.rows.get(token)?.clone()?))).collect())
        })
        .await
    }
}

#[async_trait]
impl DistrustStore for Process {
    async fn distrust(&self, _: BarrierName, reason: String) -> sagamesh_store::Result<()> {
        self.world.state().barrier.distrust.get_or_insert(reason);
        Ok(())
    }

    async fn reason_to_distrust(&self, _: BarrierName) -> sagamesh_store::Result<Option<String>> {
        Ok(self.world.state().barrier.distrust.clone())
    }
}
