//! What came of an attempt, and of a call. Part of the stored format.

use std::{borrow::Cow, collections::BTreeMap};

use sagamesh_crds::Json;
use sagamesh_wire::{Activity, BarrierState, StoredResponse, time::Millis};
use serde::{Deserialize, Serialize};

/// A response as expressions see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    /// An object of strings.
    pub headers: Json,
    /// JSON if it is that, and otherwise text. Null when it is empty, too large, or cannot be decoded.
    pub body: Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded(Response),
    Rejected(Response),
    /// The child run exists. It will tell how it ends.
    ChildStarted,
    Declined {
        why: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        retry_after: Option<Millis>,
    },
    Unsent {
        why: String,
    },
    Unknown {
        why: String,
        kind: Doubt,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_after: Option<Millis>,
    },
}

impl Outcome {
    pub(crate) fn unknown(why: String, kind: Doubt) -> Self {
        Self::Unknown { why, kind, status: None, retry_after: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Doubt {
    /// The service answered, so this delivery is over.
    #[serde(rename = "Answered")]
    Responded,
    /// The delivery may be going on.
    Lost,
    TimedOut,
    /// The service answered that the work may go on. A sidecar may have recorded that as a refusal.
    Continuing,
    /// The service turned a resend away, since it is still working on an earlier delivery.
    StillWorking,
    /// The ledger will not deliver the key again, so sending it again can tell nothing new.
    Spent,
    /// The engine stopped while the attempt was out.
    Interrupted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    /// Of the attempts that went to sidecars.
    pub finding: Finding,
    pub activity: Activity,
    /// Whether every pod that the call was sent to has ended.
    pub pods_ended: bool,
    #[serde(default, skip_serializing_if = "BarrierState::is_absent")]
    pub barrier: BarrierState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    Happened(Response),
    Refused {
        status: u16,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        body: Option<Json>,
    },
    Nothing,
    /// A probe says no, and has said so of an action that succeeded.
    Distrusted,
    /// A probe finds nothing, and cannot be shown to find an action that succeeded.
    Unchecked,
    Unclear,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Succeeded,
    /// It took effect, but only after its timeout had failed the run.
    Overdue,
    /// It had no effect. The text completes a sentence about the call.
    Rejected(String),
    /// Its request could not be rendered.
    Unsendable(String),
    Unknown(String),
}

impl Finding {
    pub(crate) fn refused(response: Response) -> Self {
        Self::Refused { status: response.status, body: Some(response.body) }
    }
}

impl Response {
    pub fn bare(status: u16) -> Self {
        Self { status, headers: Json::object::<&str>([]), body: Json::null() }
    }

    pub(crate) fn is_2xx(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub(crate) fn fields(&self) -> [(&'static str, Json); 3] {
        [("status", Json::of(&self.status)), ("headers", self.headers.clone()), ("body", self.body.clone())]
    }
}

impl From<&StoredResponse> for Response {
    fn from(response: &StoredResponse) -> Self {
        let mut headers = BTreeMap::<&str, Cow<'_, str>>::new();
        for (name, value) in &response.headers.0 {
            // Each character stands for one byte. Bytes that are not UTF-8 are left as Latin-1.
            let decoded = (!value.is_ascii()).then(|| String::from_utf8(value.chars().map(|c| c as u8).collect()));
            let value = decoded.and_then(Result::ok).map_or(Cow::Borrowed(value.as_str()), Cow::Owned);
            headers.entry(name).and_modify(|all| *all = format!("{all}, {value}").into()).or_insert(value);
        }
        let body = Json::of_body(&response.text().unwrap_or_default());
        Self { status: response.status, headers: Json::of(&headers), body }
    }
}
