//! How large a run is, and may become.

use sagamesh_crds::{Json, saga::Rendered};

use super::{
    CallId, ChildReport, Event, Run,
    event::{Evidence, Finding, Outcome},
    step::Unit,
};

/// Of the values in its history. Past this a run begins no further action.
const MAX_BYTES: usize = 32 << 20;
/// What was done can still be undone, up to this.
const MAX_BYTES_TO_UNDO: usize = 4 * MAX_BYTES;
/// A request that is out is also in its record, its transport and its connection.
const COPIES_OF_A_REQUEST: usize = 4;

impl Event {
    /// Of the values that it holds.
    pub(super) fn bytes(&self) -> usize {
        let of = |json: &Json| json.text().len();
        match self {
            Self::Started(start) => {
                of(&start.input) + start.enqueued.as_ref().map_or(0, |request| request.sealed.len())
            }
            Self::Begun { items: Some(json), .. } | Self::Signalled { body: json, .. } => of(json),
            Self::Correlated { event: Some(json), .. }
            | Self::ChildReported { report: ChildReport { output: Some(json), .. }, .. }
            | Self::Investigated {
                evidence: Evidence { finding: Finding::Refused { body: Some(json), .. }, .. },
                ..
            }
            | Self::Probed { finding: Finding::Refused { body: Some(json), .. }, .. } => of(json),
            Self::Sent { request: Some(request), .. } => request_bytes(request),
            Self::Ended { outcome: Outcome::Succeeded(response) | Outcome::Rejected(response), .. }
            | Self::Investigated { evidence: Evidence { finding: Finding::Happened(response), .. }, .. }
            | Self::Probed { finding: Finding::Happened(response), .. }
            | Self::Vouched { response: Some(response), .. } => of(&response.body) + of(&response.headers),
            _ => 0,
        }
    }
}

fn request_bytes(Rendered { path, headers, body }: &Rendered) -> usize {
    path.len() + body.len() + headers.iter().map(|(_, value)| value.len()).sum::<usize>()
}

impl Run {
    /// Of the values in its history.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What it takes in memory, beside its JSON values, which count themselves.
    pub fn footprint(&self) -> usize {
        let of_call = |id: CallId| {
            size_of::<Unit>() / 2 + COPIES_OF_A_REQUEST * self[id].request.as_ref().map_or(0, request_bytes)
        };
        self.call_ids().map(of_call).sum::<usize>()
            + self.start.enqueued.as_ref().map_or(0, |request| 3 * request.sealed.len())
    }

    pub(super) fn check_size(&self, id: CallId) -> Result<(), String> {
        let limit = if id.undo || self.is_notice(id) { MAX_BYTES_TO_UNDO } else { MAX_BYTES };
        if self.bytes > limit {
            return Err(format!("the run's input, requests and responses are over the limit of {} MiB", limit >> 20));
        }
        Ok(())
    }
}
