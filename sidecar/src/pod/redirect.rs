//! The rules that send a pod's TCP connections to its sidecar. The init container installs them.

use std::{
    fmt::Display,
    io::{self, Write},
    process::{Command, Stdio},
};

use super::{ADMIN_PORT, INBOUND_PORT, MESH_PORT, OUTBOUND_PORT, USER};

/// Replaces its own table, so a second run changes nothing. A skipped port is skipped in both directions.
fn nft_rules(skipped: &[u16]) -> String {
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

/// The same rules. A second run empties its own chains first.
fn iptables_rules(skipped: &[u16]) -> String {
    let chain = |hook: &str, exceptions: &[String], port: u16| {
        let skips = skipped.iter().map(|port| format!("-p tcp --dport {port}"));
        let returns =
            exceptions.iter().cloned().chain(skips).map(|test| format!("-A SAGAMESH_{hook} {test} -j RETURN\n"));
        format!(
            ":SAGAMESH_{hook} - [0:0]\n{}-A SAGAMESH_{hook} -p tcp -j REDIRECT --to-ports {port}\n-A {hook} -j SAGAMESH_{hook}\n",
            String::from_iter(returns)
        )
    };
    let incoming = [MESH_PORT, ADMIN_PORT].map(|port| format!("-p tcp --dport {port}"));
    let outgoing = [format!("-m owner --uid-owner {USER}"), "-o lo".into(), "-p tcp --dport 53".into()];
    format!(
        "*nat\n{}{}COMMIT\n",
        chain("PREROUTING", &incoming, INBOUND_PORT),
        chain("OUTPUT", &outgoing, OUTBOUND_PORT)
    )
}

/// With nftables, or else with the legacy iptables that some kernels have in its place.
pub fn install(skipped: &[u16]) -> io::Result<()> {
    let Err(nft) = feed(Command::new("nft").args(["-f", "-"]), &nft_rules(skipped)) else { return Ok(()) };
    install_legacy(skipped).map_err(|iptables| {
        io::Error::other(format!(
            "{nft}; and {iptables}. Where the node can do neither, set the chart's sidecar.mode to explicit"
        ))
    })
}

fn install_legacy(skipped: &[u16]) -> io::Result<()> {
    // Nothing else changes this pod's rules now, and its file system is read-only.
    let restore = |program| {
        feed(Command::new(program).arg("--noflush").env("XTABLES_LOCKFILE", "/dev/null"), &iptables_rules(skipped))
    };
    restore("iptables-legacy-restore")?;
    let addresses = std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    restore("ip6tables-legacy-restore").or_else(|error| if has_global_ipv6(&addresses) { Err(error) } else { Ok(()) })
}

/// The fourth column is an address's scope.
fn has_global_ipv6(if_inet6: &str) -> bool {
    if_inet6.lines().any(|line| line.split_whitespace().nth(3) == Some("00"))
}

fn feed(command: &mut Command, rules: &str) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let failed = |why: &dyn Display| io::Error::other(format!("{program} failed: {why}"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(|error| failed(&error))?;
    let written = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(rules.as_bytes()));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(failed(&String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("no reason given")));
    }
    written
}
