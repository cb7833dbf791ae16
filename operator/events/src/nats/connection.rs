//! The connection to NATS, which is made anew when its credentials change.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use async_nats::{Client, ConnectOptions, ServerAddr, connection::State, jetstream};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sagamesh_net::tls;
use sagamesh_wire::Backoff;

use crate::FlowError;

const RECONNECT: Backoff = Backoff::from_millis(50, 2000);
const REREAD: Duration = Duration::from_secs(2);

/// The files of the Secret that it has, by name.
type Secret = BTreeMap<&'static str, String>;

pub struct Connection {
    current: Mutex<(Client, jetstream::Context)>,
    /// Why it cannot connect.
    reason: Mutex<Option<String>>,
}

impl Connection {
    pub async fn open(urls: String, directory: Option<PathBuf>) -> io::Result<Arc<Self>> {
        // The parser's own message would quote the password.
        let invalid =
            |_| io::Error::other("the broker's URL must be like nats://HOST:4222, or several with commas between");
        let servers: Vec<ServerAddr> =
            urls.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>().map_err(invalid)?;
        let secret = directory.as_deref().map(read_secret).transpose()?.unwrap_or_default();
        let connection = Arc::new(Self { current: connect(&servers, &secret).await?.into(), reason: None.into() });
        tokio::spawn(look_after(Arc::downgrade(&connection), servers, directory, secret));
        Ok(connection)
    }

    pub fn jetstream(&self) -> Result<jetstream::Context, FlowError> {
        let (client, jetstream) = &*self.current.lock();
        if client.connection_state() == State::Connected {
            return Ok(jetstream.clone());
        }
        let reason = self.reason.lock().as_ref().map(|reason| format!(": {reason}"));
        Err(FlowError::broker(format!("there is no connection{}", reason.unwrap_or_default())))
    }
}

async fn look_after(
    connection: Weak<Connection>,
    servers: Vec<ServerAddr>,
    directory: Option<PathBuf>,
    mut secret: Secret,
) {
    loop {
        tokio::time::sleep(REREAD).await;
        let Some(connection) = connection.upgrade() else { return };
        if let Some(changed) = directory.as_deref().and_then(|it| read_secret(it).ok()).filter(|read| *read != secret) {
            secret = changed;
            match connect(&servers, &secret).await {
                Ok(new) => {
                    tracing::info!("the broker's credentials have changed");
                    *connection.current.lock() = new;
                }
                Err(error) => tracing::warn!(%error, "the broker's new credentials cannot be used"),
            }
        }
        // A client that keeps trying calls a refused certificate an "IO error". One that tries once gives the cause.
        let try_once = async { options(&servers, &secret)?.connect(&servers).await.map_err(io::Error::other) };
        let error = if connection.jetstream().is_ok() { None } else { try_once.await.err() };
        *connection.reason.lock() = error.map(|error| error.to_string());
    }
}

fn read_secret(directory: &Path) -> io::Result<Secret> {
    fs::read_dir(directory)?;
    let present =
        ["user", "password", "token", "creds", "ca.crt"].into_iter().filter(|name| directory.join(name).exists());
    present.map(|name| Ok((name, fs::read_to_string(directory.join(name))?.trim().to_owned()))).collect()
}

fn options(servers: &[ServerAddr], secret: &Secret) -> io::Result<ConnectOptions> {
    let file = |name: &str| secret.get(name).cloned();
    let decoded = |text: Option<&str>| text.map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    let user = file("user").or(decoded(servers[0].username()));
    let options = match (file("creds"), user, file("password").or(decoded(servers[0].password())), file("token")) {
        (Some(creds), ..) => ConnectOptions::with_credentials(&(creds + "\n"))?,
        (_, Some(user), Some(password), _) => ConnectOptions::with_user_and_password(user, password),
        (.., Some(token)) | (_, Some(token), ..) => ConnectOptions::with_token(token),
        _ => ConnectOptions::new(),
    };

    let trusted = file("ca.crt").map(|pem| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>());
    let trusted = trusted.transpose().map_err(io::Error::other)?;
    // Whoever names a CA does not want a server that offers no TLS.
    let options = if trusted.is_some() { options.require_tls(true) } else { options.tls_optional() };
    Ok(options.name("sagamesh").tls_client_config(tls::outside_client(trusted)))
}

async fn connect(servers: &[ServerAddr], secret: &Secret) -> io::Result<(Client, jetstream::Context)> {
    let client = options(servers, secret)?
        .retry_on_initial_connect()
        .reconnect_delay_callback(|attempts| RECONNECT.delay(attempts as u32, fastrand::f64()))
        .ping_interval(Duration::from_secs(5))
        .connect(servers)
        .await
        .map_err(io::Error::other)?;
    // Or every start would begin with warnings.
    drop(tokio::time::timeout(Duration::from_millis(500), client.flush()).await);
    Ok((client.clone(), jetstream::new(client)))
}
