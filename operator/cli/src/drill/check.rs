//! Running the user's own commands.

use std::{process::Stdio, time::Duration};

use sagamesh_saga::RunView;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::{case::Case, stubs::Received};

const TIMEOUT: Duration = Duration::from_mins(2);

/// What a check reads on its standard input.
#[derive(serde::Serialize)]
pub struct Evidence<'a> {
    #[serde(flatten)]
    pub run: &'a RunView,
    pub requests: &'a [Received],
}

/// Fails with what the command printed. Values reach it through its environment, and never as part of its text.
pub async fn run(script: &str, case: &Case, id: &str, evidence: Option<Evidence<'_>>) -> Result<(), String> {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    shell.env("SAGAMESH_RUN_ID", id).env("SAGAMESH_FAULT", case.fault.to_string());
    shell.env("SAGAMESH_STEP", case.step.as_deref().unwrap_or_default());
    shell.envs(evidence.as_ref().map(|evidence| ("SAGAMESH_PHASE", evidence.run.phase.to_string())));
    let mut child = shell.spawn().map_err(|error| format!("sh cannot be run: {error}"))?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some((mut stdin, evidence)) = stdin.zip(evidence) {
            // The command need not read it.
            drop(stdin.write_all(&serde_json::to_vec(&evidence).unwrap_or_default()).await);
        }
    };
    let ended = timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    let output = ended.map_err(|_| "nothing within two minutes")?.map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim() {
        _ if output.status.success() => Ok(()),
        "" => Err(output.status.to_string()),
        said => Err(said.into()),
    }
}
