//! The response that stands for a service's row in its barrier. A header marks it, and says what the row lacks.

use crate::{Headers, StoredResponse, headers::BARRIER};

const NO_STATUS: &str = "no-status";
const NO_BODY: &str = "no-body";

/// A row never has the service's headers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FromRow {
    /// Otherwise it stands for 200.
    pub has_status: bool,
    pub has_body: bool,
}

impl FromRow {
    /// From the value of the `Sagamesh-Barrier` header.
    pub fn parse(mark: &str) -> Self {
        Self { has_status: !mark.contains(NO_STATUS), has_body: !mark.contains(NO_BODY) }
    }
}

impl StoredResponse {
    pub fn of_row(status: Option<u16>, json: Option<&str>) -> Self {
        let lacks = [(status.is_none(), NO_STATUS), (json.is_none() && status != Some(204), NO_BODY)];
        let mark = lacks
            .iter()
            .filter(|(is_missing, _)| *is_missing)
            .fold("committed".to_owned(), |mark, (_, word)| format!("{mark}, {word}"));
        let json = json.filter(|_| status != Some(204));
        let mut headers = vec![(BARRIER.to_string(), mark)];
        headers.extend(json.map(|_| ("content-type".into(), "application/json".into())));
        let body = json.unwrap_or_default().to_owned().into();
        Self { status: status.unwrap_or(200), headers: Headers(headers), body, trailers: None }
    }

    /// `None` for a response that the service gave.
    pub fn row(&self) -> Option<FromRow> {
        self.headers.0.iter().find(|(name, _)| name == BARRIER.as_str()).map(|(_, mark)| FromRow::parse(mark))
    }
}
