//! What each probe last said of an action that is known to have succeeded.

use async_trait::async_trait;

use crate::{
    Result, RunId, Store,
    database::{Database, from_row, params},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbeName {
    pub namespace: String,
    pub saga: String,
    pub step: String,
    /// Of its definition.
    pub digest: String,
}

from_row!(ProbeName { namespace, saga, step, digest });

#[derive(Clone)]
pub struct ProbeCheck {
    /// The request to which it said yes. `None` if it said no.
    pub control: Option<String>,
    /// The uid of the run that it was about.
    pub run: String,
}

from_row!(ProbeCheck { control, run });

#[async_trait]
pub trait ProbeStore: Send + Sync {
    /// Returns the check that this one replaces.
    async fn set_probe_check(&self, probe: ProbeName, check: ProbeCheck) -> Result<Option<ProbeCheck>>;

    /// The latest, if it has ever been checked.
    async fn probe_check(&self, probe: ProbeName) -> Result<Option<ProbeCheck>>;
}

async fn read(
    database: &Database,
    ProbeName { namespace, saga, step, digest }: &ProbeName,
) -> Result<Option<ProbeCheck>> {
    let sql = "SELECT control, run FROM probe_checks WHERE namespace = $1 AND saga = $2 AND step = $3 AND digest = $4";
    database.first(sql, params![namespace, saga, step, digest]).await
}

/// Such a probe is believed again once it has found another run's action.
pub fn forget_controls_of(database: &Database, run: RunId) -> Result<()> {
    database.send("DELETE FROM probe_checks WHERE run = $1 AND control IS NOT NULL", params![&run.uid()])
}

#[async_trait]
impl ProbeStore for Store {
    async fn set_probe_check(&self, probe: ProbeName, check: ProbeCheck) -> Result<Option<ProbeCheck>> {
        let sql = "INSERT INTO probe_checks VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (namespace, saga, step, digest)
                   DO UPDATE SET control = excluded.control, run = excluded.run";
        let write = async move |database: &Database| {
            let (before, ProbeName { namespace, saga, step, digest }) = (read(database, &probe).await?, &probe);
            database.send(sql, params![namespace, saga, step, digest, check.control.as_ref(), &check.run])?;
            Ok(before)
        };
        self.writer.run(write).await
    }

    async fn probe_check(&self, probe: ProbeName) -> Result<Option<ProbeCheck>> {
        self.reader.run(async move |database| read(database, &probe).await).await
    }
}

impl Store {
    /// Those whose latest check failed.
    pub async fn distrusted_probes(&self) -> Result<Vec<ProbeName>> {
        let sql = "SELECT namespace, saga, step, digest FROM probe_checks WHERE control IS NULL ORDER BY step";
        self.reader.run(async move |database| database.query(sql, &[]).await).await
    }
}
