//! What `succeedWhen` and `rejectWhen` make of a response.
//!
//! A condition is written with a few responses in mind, and is often true of others by accident: `status != 200` holds
//! for a timeout, and `body.status != "approved"` for a charge that is pending. So where a mistake would cost a refund,
//! the condition is tried on a response that nobody could have meant. If it holds for that too, it has said nothing.

use sagamesh_crds::{Json, expression::Expression, saga};
use sagamesh_wire::{FromRow, headers::BARRIER, status};

use super::{CallId, Response, Run};

const SUCCESSES: [u16; 4] = [200, 201, 202, 204];
const ANY_REFUSAL: u16 = 499;
const ANY_FAILURE: u16 = 599;

#[derive(PartialEq)]
pub(super) enum Meaning {
    Success,
    Refusal,
    /// The status is left to speak.
    Unstated,
    /// The conditions cannot read the response, or contradict its status.
    Unclear(String),
}

impl Meaning {
    pub const NOT_YET: &str = "succeedWhen is false";
}

/// One condition, and the response that it is asked about.
pub(super) struct Trial<'a> {
    run: &'a Run,
    id: CallId,
    condition: &'a Expression,
    response: &'a Response,
}

/// The same shape, with text that no condition can name.
fn scrambled(value: &Json) -> Json {
    match (value.as_list(), value.as_object()) {
        (Some(items), _) => Json::list(items.iter().map(scrambled)),
        (_, Some(fields)) => Json::object(fields.iter().map(|(name, field)| (name, scrambled(field)))),
        _ if value.text().starts_with('"') => Json::of(&"\u{fffd}"),
        _ => value.clone(),
    }
}

/// Whether it looks at more of the response than its status.
pub(super) fn reads_content(condition: &Expression) -> bool {
    condition.paths().any(|path| path.field(0) == Some("response") && path.field(1) != Some("status"))
}

impl Trial<'_> {
    fn on(&self, response: &Response) -> Result<bool, String> {
        self.condition.holds(&self.run.scope(Some(self.id), Some(("response", Json::object(response.fields())))))
    }

    fn holds_under(&self, status: u16) -> bool {
        self.on(&Response { status, ..self.response.clone() }) == Ok(true)
    }

    pub fn holds_for_any_2xx(&self) -> bool {
        SUCCESSES.into_iter().all(|status| self.holds_under(status))
    }

    fn holds_for_any_status(&self) -> bool {
        self.holds_for_any_2xx() && self.holds_under(ANY_FAILURE)
    }

    pub fn holds_for_any_refusal(&self) -> bool {
        self.holds_under(ANY_REFUSAL)
    }

    /// Whether it is true of what the body says, as `== "declined"` is, and not of all that it does not say.
    pub fn names_the_body(&self) -> bool {
        self.holds_for_any_2xx()
            && self.on(&Response { body: scrambled(&self.response.body), ..self.response.clone() }) != Ok(true)
    }

    /// Whether a `rejectWhen` that is true was meant for this response.
    fn rejects_on_purpose(&self) -> bool {
        let names_the_status =
            || !self.holds_for_any_2xx() && !self.holds_for_any_refusal() && !self.holds_under(ANY_FAILURE);
        match self.response.status {
            202 => self.names_the_body() || names_the_status(),
            200..300 => self.holds_for_any_2xx() || names_the_status(),
            status if status::refuses(status) => !self.holds_for_any_status(),
            300..400 => names_the_status(),
            _ => !self.holds_under(ANY_FAILURE),
        }
    }

    /// The same of a `succeedWhen`, beyond a 2xx. A compensation is not done by whatever refusal it gets.
    fn accepts_on_purpose(&self) -> bool {
        !(self.holds_for_any_status() || (self.id.undo && self.holds_for_any_refusal()))
    }
}

impl Run {
    pub(super) fn trial<'a>(
        &'a self,
        id: CallId,
        condition: &'a Option<Expression>,
        response: &'a Response,
    ) -> Option<Trial<'a>> {
        Some(Trial { run: self, id, condition: condition.as_ref()?, response })
    }

    pub(super) fn meaning(&self, id: CallId, spec: &saga::CallPlan, response: &Response) -> Meaning {
        let meaning = self.meaning_as_given(id, spec, response);
        let row = || response.headers.get(BARRIER.as_str()).and_then(Json::as_scalar).map(FromRow::parse);
        let Some(row) = spec.conditions().next().filter(|_| response.is_2xx()).and_then(|_| row()) else {
            return meaning;
        };
        // A condition such as `has(response.body.error)` would take what a barrier's row lacks for good news.
        let reads = |part| {
            let mut paths = spec.conditions().flat_map(Expression::paths);
            paths.any(|path| path.field(0) == Some("response") && path.field(1).is_none_or(|field| field == part))
        };
        let differs = |status| self.meaning_as_given(id, spec, &Response { status, ..response.clone() }) != meaning;
        let missing = [
            ("headers", reads("headers")),
            ("body", !row.has_body && reads("body")),
            ("status", !row.has_status && [201, 204].into_iter().any(differs)),
        ];
        let missing = missing.into_iter().find(|(_, is_missed)| *is_missed);
        missing.map_or(meaning, |(part, _)| {
            Meaning::Unclear(format!("its row in the barrier has no {part} for the conditions"))
        })
    }

    fn meaning_as_given(&self, id: CallId, spec: &saga::CallPlan, response: &Response) -> Meaning {
        let has_conditions = spec.reject_when.is_some() || spec.succeed_when.is_some();
        let once = has_conditions.then(|| Response { body: response.body.to_read_once(), ..response.clone() });
        let response = once.as_ref().unwrap_or(response);
        let (reject, succeed) =
            (self.trial(id, &spec.reject_when, response), self.trial(id, &spec.succeed_when, response));
        let [rejects, succeeds] = [&reject, &succeed].map(|trial| trial.as_ref().map(|trial| trial.on(response)));
        if rejects == Some(Ok(true)) && reject.is_some_and(|trial| trial.rejects_on_purpose()) {
            return Meaning::Refusal;
        }
        if response.is_2xx() {
            return match (rejects, succeeds) {
                (Some(Ok(true)), _) => Meaning::Unclear("rejectWhen is true".into()),
                (_, Some(Ok(true))) => Meaning::Success,
                // Taking this for a success would turn a misspelt field into a declined card that ships.
                (Some(Err(why)), _) | (_, Some(Err(why))) => Meaning::Unclear(why),
                (_, Some(Ok(false))) => Meaning::Unclear(Meaning::NOT_YET.into()),
                (_, None) => Meaning::Success,
            };
        }
        match succeed.filter(|_| succeeds == Some(Ok(true))) {
            Some(trial) if trial.accepts_on_purpose() => Meaning::Success,
            Some(trial)
                if status::refuses(response.status) && rejects != Some(Ok(true)) && trial.holds_for_any_status() =>
            {
                Meaning::Unclear("succeedWhen is true".into())
            }
            _ => Meaning::Unstated,
        }
    }
}
