//! `sagamesh dashboard`

use std::{io, net::Ipv4Addr, process::Stdio};

use sagamesh_sidecar::{
    dial,
    drain::{Drain, termination},
    listener::Listener,
};

use super::Report;
use crate::client::Client;

#[derive(clap::Args)]
pub struct Options {
    /// The port on this machine's loopback. Whoever reaches it may do anything. By default, any that is free.
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address.
    #[arg(long)]
    no_browser: bool,
}

pub async fn run(client: &Client, options: Options) -> io::Result<Report> {
    // A user without the right hears so now, and not from a blank page.
    let operator = client.dial().clone();
    operator.connect().await?;
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, options.port).into())?;
    let url = format!("http://{}/", listener.address()?);
    listener.spawn(&Drain::default(), move |tcp, _| {
        let operator = operator.clone();
        async move { dial::tunnel(Box::new(tcp), &operator).await }
    });
    println!("The dashboard is at {url} until you press Ctrl-C.");
    if !options.no_browser {
        let mut opener = tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
        // Where there is no desktop, the printed address has to do.
        drop(opener.arg(&url).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    }
    termination().await?;
    Ok(String::new().into())
}
