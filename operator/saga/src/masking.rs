//! Keeping sensitive values out of what a run shows.
//!
//! A value is masked where its path leads, and in whatever was built from that. Services echo what they are sent, so its
//! very text is also masked wherever else it turns up.

use std::{collections::BTreeSet, sync::OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use sagamesh_crds::{
    Json,
    saga::{MASK, Plan, Rendered, Sensitive},
    template::Escape,
};

use super::{
    CallId, Event, Phase, Refusal, Response, Run, Start,
    event::{Evidence, Finding, Outcome},
};

/// Ordinary text would match a shorter value, so that is masked only where it is quoted, as an error does.
const SHORTEST_ECHO: usize = 4;

#[derive(Default)]
pub(super) struct Secrets {
    /// Its Saga's, and those that came with a parent's input or a child's output.
    pub paths: Sensitive,
    /// Each in all its spellings.
    values: BTreeSet<String>,
    finder: OnceLock<AhoCorasick>,
}

impl Secrets {
    pub fn new(plan: &Plan, start: &Start) -> Self {
        let mut secrets = Self { paths: plan.sensitive.clone(), ..Self::default() };
        secrets.paths.add(&["input"], start.sensitive.clone());
        secrets.note(&secrets.paths.within(&["input"]), &start.input);
        secrets
    }

    fn note(&mut self, parts: &Sensitive, value: &Json) {
        parts.visit(value, &mut |text| {
            if text.len() >= SHORTEST_ECHO && self.values.insert(text.into()) {
                let quoted = Json::of(&text);
                self.values.insert(quoted.text()[1..quoted.text().len() - 1].into());
                self.values.extend(Escape::Form.apply(text).map(String::from));
                self.finder.take();
            } else if (1..SHORTEST_ECHO).contains(&text.len()) {
                self.values.extend([format!("\"{text}\""), format!("`{text}`")]);
                self.finder.take();
            }
        });
    }

    fn mask_text(&self, text: &str) -> String {
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&self.values);
        let finder = self.finder.get_or_init(|| build().expect("a run's values are far below the limits"));
        let mut masked = String::new();
        finder.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(MASK);
            true
        });
        // An excerpt may end within a value.
        let Some(start) = masked.strip_suffix('…') else { return masked };
        format!("{}…", &start[..start.floor_char_boundary(start.len().saturating_sub(finder.max_pattern_len()))])
    }

    pub fn mask_echoes(&self, value: &Json) -> Json {
        if self.values.is_empty() {
            return value.clone();
        }
        match (value.as_object(), value.as_list(), value.as_scalar()) {
            (Some(fields), ..) => {
                Json::object(fields.iter().map(|(name, field)| (self.mask_text(name), self.mask_echoes(field))))
            }
            (_, Some(items), _) => Json::list(items.iter().map(|item| self.mask_echoes(item))),
            (.., scalar) => {
                let text = scalar.unwrap_or(value.text());
                Some(self.mask_text(text))
                    .filter(|masked| masked != text)
                    .map_or_else(|| value.clone(), |masked| Json::of(&masked))
            }
        }
    }
}

impl Event {
    fn response(&self) -> Option<&Response> {
        match self {
            Self::Ended { outcome: Outcome::Succeeded(response) | Outcome::Rejected(response), .. }
            | Self::Investigated { evidence: Evidence { finding: Finding::Happened(response), .. }, .. }
            | Self::Probed { finding: Finding::Happened(response), .. }
            | Self::Vouched { response: Some(response), .. } => Some(response),
            _ => None,
        }
    }
}

impl Run {
    /// Whether its history is to be encrypted.
    pub fn is_sensitive(&self) -> bool {
        !self.secrets.paths.is_empty()
    }

    pub(super) fn note_secrets(&mut self, event: &Event) {
        if let Event::ChildReported { call, report } = event {
            self.secrets.paths.add(&["steps", &self.plan.steps[call.step].name, "body"], report.sensitive.clone());
        }
        let Some(step) = self.is_sensitive().then(|| self.step_of(event)).flatten() else { return };
        let step = &self.plan.steps[step];
        let (field, value) = match event {
            Event::ChildReported { report, .. } => ("body", report.output.clone()),
            Event::Polled { body, .. } => ("poll", Some(Json::object([("body", body.clone())]))),
            Event::Signalled { body, .. } => (step.awaits().map_or("", |awaits| awaits.noun()), Some(body.clone())),
            Event::Correlated { event, .. } => ("event", event.clone()),
            _ => ("", None),
        };
        let fields = event.response().into_iter().flat_map(Response::fields).chain(value.map(|value| (field, value)));
        self.secrets.note(&self.secrets.paths.within(&["steps", &step.name]), &Json::object(fields));
    }

    /// For a reason or a line of the timeline. An expression's error may quote anything that it has computed.
    pub fn mask_text(&self, text: &str) -> String {
        if !self.is_sensitive() {
            return text.into();
        }
        let masked = self.secrets.mask_text(text);
        if !text.contains('`') {
            return masked;
        }
        let scope = self.secrets.paths.in_scope(&self.plan, None);
        let expressions = self.plan.expressions().into_iter().flat_map(|(_, expressions)| expressions);
        let ends = expressions.filter(|expression| scope.is_read_by([*expression])).filter_map(|expression| {
            let quoted = self.secrets.mask_text(&format!("`{}`", expression.source()));
            Some(masked.find(&quoted)? + quoted.len())
        });
        match ends.min() {
            Some(end) => format!("{} failed; its error may quote a sensitive value, and is not shown", &masked[..end]),
            None => masked,
        }
    }

    pub(super) fn mask_refusal(&self, refusal: Refusal) -> Refusal {
        match refusal {
            Refusal::Conflict(why) => Refusal::Conflict(self.mask_text(&why)),
            Refusal::Invalid(why) => Refusal::Invalid(self.mask_text(&why)),
        }
    }

    /// Of a response, a signal or an event that this step got.
    pub(super) fn mask_body(&self, step: usize, body: &Json) -> Json {
        self.secrets.mask_echoes(&self.secrets.paths.of_bodies(&self.plan.steps[step].name).mask(body))
    }

    /// Its path and its body.
    pub(super) fn mask_request(&self, call: CallId, request: &Rendered) -> Option<(String, Json)> {
        let scope = self.secrets.paths.in_scope(&self.plan, Some(call.step));
        let (path, body) = call.spec(&self.plan)?.mask(request, &scope);
        Some((self.mask_text(&path), self.secrets.mask_echoes(&body)))
    }

    pub fn masked_input(&self) -> Json {
        self.secrets.mask_echoes(&self.secrets.paths.within(&["input"]).mask(&self.start.input))
    }

    pub(super) fn masked_output(&self) -> Option<Json> {
        let output = self.output.as_ref()?;
        let document = if self.phase == Phase::Completed { &self.plan.output } else { &self.plan.output_on_failure };
        let parts = document.as_ref().filter(|_| self.is_sensitive());
        let parts = parts.map(|document| self.secrets.paths.in_scope(&self.plan, None).parts_of(document));
        Some(self.secrets.mask_echoes(&parts.unwrap_or_default().mask(output)))
    }

    pub(super) fn masked_error(&self) -> Option<Json> {
        let error = self.error()?;
        if !self.is_sensitive() {
            return Some(error);
        }
        let parts = self.secrets.paths.in_scope(&self.plan, None).within(&["run", "error"]);
        Some(self.secrets.mask_echoes(&parts.mask(&error)))
    }

    /// What a child is to keep out of sight, of the input in this request.
    pub fn sensitive_in_input(&self, call: CallId, request: &Rendered) -> Sensitive {
        let is_for_child = self.is_sensitive() && call.spec(&self.plan).is_some_and(|spec| spec.child().is_some());
        let masked = is_for_child.then(|| self.mask_request(call, request)).flatten();
        masked.map(|(_, masked)| Sensitive::between(&Json::of_body(&request.body), &masked)).unwrap_or_default()
    }

    /// What its parent is to keep out of sight.
    pub(super) fn sensitive_in_output(&self) -> Sensitive {
        let both = self.output.as_ref().zip(self.masked_output());
        both.map(|(output, masked)| Sensitive::between(output, &masked)).unwrap_or_default()
    }
}
