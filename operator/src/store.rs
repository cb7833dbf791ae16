//! Opening the store, and the ConfigMap that remembers how far it had come.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use sagamesh_net::backoff::BackoffExt;
use sagamesh_store::{Error, Location, Mark, Opening, Store};
use sagamesh_wire::{Backoff, Digest};
use tokio::time::{sleep, timeout};

/// The operator makes it, so it outlives `helm uninstall`.
const CONFIG_MAP: &str = "sagamesh-store";
const WITNESS: &str = "kubernetes";
const WITNESS_EVERY: Duration = Duration::from_secs(2);
const API_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a start waits for a database that it has used before.
const START_WAIT: Duration = Duration::from_secs(3);
pub const RETRY: Backoff = Backoff::from_millis(200, 2000);

#[derive(clap::Args)]
pub struct Address {
    /// An SQLite file, or a postgres:// URL.
    #[arg(long, env = "SAGAMESH_STORE", hide_env_values = true)]
    store: String,
    /// The CA of a PostgreSQL store whose URL names none.
    #[arg(long)]
    store_ca: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    address: Address,
    /// Send no call and read no event.
    #[arg(long)]
    paused: bool,
    /// Leave an unused store alone until another has been copied into it.
    #[arg(long)]
    await_carry_over: bool,
}

impl Address {
    pub fn location(&self) -> anyhow::Result<Location> {
        let mut location = self.store.parse().context("cannot open the store")?;
        if let (Location::Postgres(url), Some(ca)) = (&mut location, &self.store_ca) {
            url.trust(ca.clone());
        }
        Ok(location)
    }
}

/// Kubernetes does not give every kind of volume to the pod's `fsGroup`.
fn check_writable(file: &Path) -> anyhow::Result<()> {
    let directory = file.parent().unwrap_or(file);
    anyhow::ensure!(
        rustix::fs::access(directory, rustix::fs::Access::WRITE_OK) != Err(rustix::io::Errno::ACCESS),
        "the store's volume belongs to another user; set the chart's store.sqlite.takeOwnership to true"
    );
    Ok(())
}

pub struct Witness {
    config_maps: Api<ConfigMap>,
    /// Of the store's URL or path.
    address: String,
}

#[derive(Default)]
struct Remembered {
    mark: Option<Mark>,
    /// Whether the store has been reached at today's address.
    has_worked: bool,
}

impl Witness {
    pub fn new(config_maps: Api<ConfigMap>, options: &Options, key: &sagamesh_ledger::OperatorKey) -> Self {
        Self { config_maps, address: key.blind(&Digest::of([&options.address.store])).0 }
    }

    /// A database that is away holds up no webhook, certificate or endpoint. But an address that has never worked is
    /// waited for, so that a mistake in it fails the rollout and leaves the old replicas in place. A first install has
    /// none to leave, and its database's own pod may be waiting for a sidecar.
    pub async fn open(&self, options: &Options) -> anyhow::Result<Store> {
        let (location, mut failures) = (options.address.location()?, 0);
        if let Location::Sqlite(path) = &location {
            check_writable(path)?;
        }
        loop {
            match self.try_open(options, &location).await {
                Err(error) if !matches!(error.downcast_ref(), Some(Error::Failed(_) | Error::TooNew { .. })) => {
                    tracing::warn!("waiting for {location}: {error:#}")
                }
                opened => return opened.with_context(|| format!("cannot open {location}")),
            }
            failures += 1;
            RETRY.sleep(failures).await;
        }
    }

    async fn try_open(&self, options: &Options, location: &Location) -> anyhow::Result<Store> {
        let Remembered { mark, has_worked } = self.recall().await?;
        let is_first_install = mark.is_none();
        let witness = mark.map(|mark| (WITNESS.into(), mark));
        let store = Store::new(
            location.clone(),
            Opening { witness, paused: options.paused, awaits_copy: options.await_carry_over },
        )?;
        let may_be_away = (has_worked || is_first_install || options.await_carry_over) && store.is_shared();
        let reached =
            if may_be_away { timeout(START_WAIT, store.reach()).await.unwrap_or(Ok(())) } else { store.reach().await };
        match reached {
            Err(error @ Error::AwaitsCopy) => tracing::warn!(%error, "serving without the store"),
            Err(error @ Error::Disconnected(_)) if may_be_away => tracing::warn!(%error, "serving without the store"),
            reached => reached?,
        }
        Ok(store)
    }

    async fn recall(&self) -> anyhow::Result<Remembered> {
        let found =
            timeout(API_TIMEOUT, self.config_maps.get_opt(CONFIG_MAP)).await?.context("cannot read its mark")?;
        let data = found.and_then(|config_map| config_map.data).unwrap_or_default();
        let mark = data.get("mark").and_then(|text| text.parse().ok());
        Ok(Remembered { mark, has_worked: data.get("address") == Some(&self.address) })
    }

    /// Checks the store against the ConfigMap, and brings that up to date.
    pub async fn note(&self, store: &Store) -> anyhow::Result<()> {
        let mark = store.show_to_witness(WITNESS, self.recall().await?.mark).await?;
        let kind = if store.is_shared() { "postgres" } else { "sqlite" };
        let data = [("kind", kind.into()), ("address", self.address.clone()), ("mark", mark.to_string())];
        let config_map = ConfigMap {
            metadata: ObjectMeta { name: Some(CONFIG_MAP.into()), ..ObjectMeta::default() },
            data: Some(BTreeMap::from(data.map(|(name, value)| (name.to_owned(), value)))),
            ..ConfigMap::default()
        };
        let apply = PatchParams::apply(crate::NAME).force();
        timeout(API_TIMEOUT, self.config_maps.patch(CONFIG_MAP, &apply, &Patch::Apply(config_map))).await??;
        Ok(())
    }

    async fn check(&self, store: &Store) -> anyhow::Result<()> {
        let Some(mark) = self.recall().await?.mark else { return Ok(()) };
        Ok(store.check_against(WITNESS, mark).await?)
    }

    /// A store that stands still is not noted again. It is still checked, since an old replica may be using another.
    pub async fn follow(self: Arc<Self>, store: Arc<Store>) {
        let mut noted = None;
        loop {
            let progress = Some(store.progress());
            match if progress == noted { self.check(&store).await } else { self.note(&store).await } {
                Ok(()) => noted = progress,
                Err(error) => tracing::warn!("cannot note how far the store has come: {error:#}"),
            }
            sleep(WITNESS_EVERY).await;
        }
    }
}
