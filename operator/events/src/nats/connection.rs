//! Connecting to NATS.

use std::{fs, io, path::Path, time::Duration};

use async_nats::{Client, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sagamesh_net::tls;
use sagamesh_wire::Backoff;

const RECONNECT: Backoff = Backoff::from_millis(50, 2000);

pub async fn open(urls: &str, secret: Option<&Path>) -> io::Result<Client> {
    // The parser's own message would quote the password.
    let invalid =
        |_| io::Error::other("the broker's URL must be like nats://HOST:4222, or several with commas between");
    let servers: Vec<ServerAddr> =
        urls.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>().map_err(invalid)?;
    secret.map(fs::read_dir).transpose()?;
    let file = |name: &str| match secret.map(|directory| directory.join(name)).filter(|path| path.exists()) {
        Some(path) => fs::read_to_string(path).map(|text| Some(text.trim().to_owned())),
        None => Ok(None),
    };
    let decoded = |text: Option<&str>| text.map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    let user = file("user")?.or(decoded(servers[0].username()));
    let options = match (file("creds")?, user, file("password")?.or(decoded(servers[0].password())), file("token")?) {
        (Some(creds), ..) => ConnectOptions::with_credentials(&creds)?,
        (_, Some(user), Some(password), _) => ConnectOptions::with_user_and_password(user, password),
        (.., Some(token)) | (_, Some(token), ..) => ConnectOptions::with_token(token),
        _ => ConnectOptions::new(),
    };

    let trusted = file("ca.crt")?.map(|pem| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>());
    let trusted = trusted.transpose().map_err(io::Error::other)?;
    // Whoever names a CA does not want a server that offers no TLS.
    let options = if trusted.is_some() { options.require_tls(true) } else { options.tls_optional() };
    options
        .name("sagamesh")
        .tls_client_config(tls::outside_client(trusted))
        .retry_on_initial_connect()
        .reconnect_delay_callback(|attempts| RECONNECT.delay(attempts as u32, fastrand::f64()))
        .ping_interval(Duration::from_secs(5))
        .connect(servers)
        .await
        .map_err(io::Error::other)
}
