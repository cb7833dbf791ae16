//! Keeping sensitive values out of what a run shows.
//!
//! A value is masked where its path leads, and in whatever was built from that. Services echo what they are sent, so its
//! very text is also masked wherever else it turns up. Such a match may be chance, as of a card's year and an amount. That
//! is no harm in a timeline, but programs act on an output, a label and a child's input, so there it takes more.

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
/// A value of this length is taken not to match by chance.
const SHORTEST_SURE_ECHO: usize = 8;

#[derive(Default)]
pub(super) struct Secrets {
    /// Its Saga's, and those that came with a parent's input or a child's output.
    pub paths: Sensitive,
    /// Each in all its spellings.
    values: BTreeSet<String>,
    /// The shorter ones, each after the name of its field.
    named: BTreeSet<(String, String)>,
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
        parts.visit("", value, &mut |name, text| {
            let known = self.values.len();
            if text.len() >= SHORTEST_ECHO {
                let quoted = Json::of(&text);
                self.values.insert(quoted.text()[1..quoted.text().len() - 1].into());
                self.values.extend(
                    [Escape::None, Escape::Form, Escape::Xml]
                        .iter()
                        .flat_map(|escape| escape.apply(text))
                        .map(String::from),
                );
            } else if !text.is_empty() {
                self.values.extend([format!("\"{text}\""), format!("`{text}`")]);
            }
            if (1..SHORTEST_SURE_ECHO).contains(&text.len()) {
                self.named.insert((name.into(), text.into()));
            }
            if self.values.len() > known {
                self.finder.take();
            }
        });
    }

    fn mask_text(&self, text: &str) -> String {
        let masked = self.mask_matches(text, 0);
        // An excerpt may end within a value.
        let Some(start) = masked.strip_suffix('…') else { return masked };
        let longest = self.finder.get().map_or(0, AhoCorasick::max_pattern_len);
        format!("{}…", &start[..start.floor_char_boundary(start.len().saturating_sub(longest))])
    }

    fn mask_matches(&self, text: &str, shortest: usize) -> String {
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&self.values);
        let finder = self.finder.get_or_init(|| build().expect("a run's values are far below the limits"));
        let mut masked = String::new();
        finder.replace_all_with(text, &mut masked, |_, found, masked| {
            masked.push_str(if found.len() < shortest { found } else { MASK });
            true
        });
        masked
    }

    pub fn mask_echoes(&self, value: &Json) -> Json {
        self.mask_with("", value, &|text| self.mask_text(text))
    }

    /// Only in the parts that were built from what others sent, and only where the match is no chance.
    pub fn mask_sure_echoes(&self, received: &Sensitive, value: &Json) -> Json {
        let mask_text = |text: &str| self.mask_matches(text, SHORTEST_SURE_ECHO);
        received.replace("", value, &|name, part| self.mask_with(name, part, &mask_text))
    }

    /// `name` is that of the field which the value stands in.
    fn mask_with(&self, name: &str, value: &Json, mask_text: &impl Fn(&str) -> String) -> Json {
        if self.values.is_empty() {
            return value.clone();
        }
        match (value.as_object(), value.as_list(), value.as_scalar().unwrap_or(value.text())) {
            (Some(fields), ..) => Json::object(
                fields.iter().map(|(name, field)| (mask_text(name), self.mask_with(name, field, mask_text))),
            ),
            (_, Some(items), _) => Json::list(items.iter().map(|item| self.mask_with(name, item, mask_text))),
            (.., text) if text.len() < SHORTEST_SURE_ECHO && self.named.contains(&(name.into(), text.into())) => {
                Json::of(&MASK)
            }
            (.., text) => match mask_text(text) {
                masked if masked == text => value.clone(),
                masked => Json::of(&masked),
            },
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
        let Some(document) = document.as_ref().filter(|_| self.is_sensitive()) else { return Some(output.clone()) };
        let masked = self.secrets.paths.in_scope(&self.plan, None).parts_of(document).mask(output);
        Some(self.secrets.mask_sure_echoes(&Sensitive::received().parts_of(document), &masked))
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
        let Some(spec) = call.spec(&self.plan).filter(|spec| self.is_sensitive() && spec.child().is_some()) else {
            return Sensitive::default();
        };
        let (_, masked) = spec.mask(request, &self.secrets.paths.in_scope(&self.plan, Some(call.step)));
        let masked = self.secrets.mask_sure_echoes(&spec.parts_built_from(&Sensitive::received()), &masked);
        Sensitive::between(&Json::of_body(&request.body), &masked)
    }

    /// What its parent is to keep out of sight.
    pub(super) fn sensitive_in_output(&self) -> Sensitive {
        let both = self.output.as_ref().zip(self.masked_output());
        both.map(|(output, masked)| Sensitive::between(output, &masked)).unwrap_or_default()
    }
}
