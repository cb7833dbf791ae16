//! The nftables rules that send a pod's TCP connections to its sidecar. The init container installs them.

use std::{
    io::{self, Write},
    process::{Command, Stdio},
};

use super::{ADMIN_PORT, INBOUND_PORT, MESH_PORT, OUTBOUND_PORT, USER};

/// Replaces its own table, so a second run changes nothing. A skipped port is skipped in both directions.
fn rules(skipped: &[u16]) -> String {
    let skip: String = skipped.iter().map(|port| format!("tcp dport {port} return; ")).collect();
    format!(
        "table inet sagamesh
         delete table inet sagamesh
         table inet sagamesh {{
           chain incoming {{
             type nat hook prerouting priority -100;
             tcp dport {{ {MESH_PORT}, {ADMIN_PORT} }} return; {skip}
             meta l4proto tcp redirect to :{INBOUND_PORT}
           }}
           chain outgoing {{
             type nat hook output priority -100;
             meta skuid {USER} return; oifname lo return; tcp dport 53 return; {skip}
             meta l4proto tcp redirect to :{OUTBOUND_PORT}
           }}
         }}\n"
    )
}

pub fn install(skipped: &[u16]) -> io::Result<()> {
    let mut nft = Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn()?;
    if let Some(mut input) = nft.stdin.take() {
        input.write_all(rules(skipped).as_bytes())?;
    }
    if nft.wait()?.success() {
        return Ok(());
    }
    Err(io::Error::other("nft refused the rules; where the node has no nftables, annotate sagamesh.io/mode: explicit"))
}
