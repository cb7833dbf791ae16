//! What a step can wait for: a signal, an event, what a poll finds, or a time.

use std::{collections::BTreeMap, sync::Arc, time};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AwaitedSpec, CallPlan, CallSpec, DescriptorsRef, Kind, Listen, Method, NAME_RULE, OAuth2Spec, SecretRef, is_name,
    references::condition, step::Context,
};
use crate::{
    Duration, FreeForm, ValidationErrors, defaults,
    expression::{Expression, Scope},
    template::Template,
};

const LONGER_THAN_THE_SAGA: &str = "is longer than the saga's timeout; shorten it, or raise that";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AwaitSpec {
    /// The signal's name, which no other step may await. One that comes early is kept.
    pub signal: Option<String>,
    /// An event, in place of a signal. After a publish, it counts from before that is sent.
    pub event: Option<AwaitedSpec>,
    /// After this long the step fails, and its action is undone. May hold `${...}`. By default it waits without end.
    pub timeout: Option<String>,
    /// A condition on `signal` or `event`. Where it is true the step is rejected, and its action is undone,
    /// unless this is the reply to a publish or to a call that got 202.
    pub reject_when: Option<String>,
    /// A call that is sent again and again while the wait lasts. Its failure fails nothing.
    pub remind: Option<RemindSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RemindSpec {
    /// Before the first, and between two. A wait sends up to 1,000.
    pub every: Duration,
    /// Default POST.
    pub method: Option<Method>,
    /// As in an action.
    pub url: String,
    /// As in an action.
    pub headers: Option<BTreeMap<String, String>>,
    /// As in an action.
    pub secret_headers: Option<BTreeMap<String, SecretRef>>,
    /// As in an action.
    pub oauth2: Option<OAuth2Spec>,
    /// As in an action.
    pub body: Option<FreeForm>,
    /// As in an action.
    pub form: Option<BTreeMap<String, FreeForm>>,
    /// As in an action.
    pub descriptors: Option<DescriptorsRef>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PollSpec {
    /// As in an action. It may read this step's own response.
    pub url: String,
    /// As in an action.
    pub headers: Option<BTreeMap<String, String>>,
    /// As in an action.
    pub secret_headers: Option<BTreeMap<String, SecretRef>>,
    /// As in an action.
    pub oauth2: Option<OAuth2Spec>,
    /// Makes it a POST, or is the message of a gRPC call. That call must change nothing.
    pub body: Option<FreeForm>,
    /// As in an action.
    pub descriptors: Option<DescriptorsRef>,
    /// From one response to the next request. Default 5s.
    pub every: Option<Duration>,
    /// After this long the step fails, and its action is undone. May hold `${...}`. Default 1h.
    pub timeout: Option<String>,
    /// A condition on `response` that ends the wait. That response is then `steps.<name>.poll`.
    pub succeed_when: String,
    /// A condition on `response` that tells that the action came to nothing.
    pub reject_when: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SleepSpec {
    /// A duration, such as 30m. May hold `${...}`.
    #[serde(rename = "for")]
    pub period: Option<String>,
    /// A time with its offset, such as 2030-01-31T09:00:00Z. May hold `${...}`.
    pub until: Option<String>,
}

#[derive(Debug)]
pub struct Await {
    /// Whatever ends the wait is kept as a signal. All but real ones have a name that no signal can have.
    pub signal: String,
    pub awaited: Awaited,
    pub timeout: Option<Period>,
    pub reject_when: Option<Expression>,
    pub remind: Option<Repeated>,
}

#[derive(Debug)]
pub enum Awaited {
    Signal,
    Event(Arc<Listen>),
    Poll(Repeated),
    Sleep(Period),
}

/// A call that is made again and again while a step waits.
#[derive(Debug)]
pub struct Repeated {
    pub every: time::Duration,
    pub call: Box<CallPlan>,
}

/// When a wait ends.
#[derive(Debug)]
pub enum Period {
    For(Template),
    Until(Template),
}

impl Period {
    /// In milliseconds since 1970, as is the time at which the wait began.
    pub fn end(&self, began: i64, scope: &Scope) -> Result<i64, String> {
        match self {
            Self::For(template) => {
                let text = template.text(scope)?;
                // What is computed may leave no time at all.
                let is_negative =
                    text.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
                Ok(if is_negative { began } else { began + Duration::parse_with_zero(&text)?.as_millis() as i64 })
            }
            Self::Until(template) => {
                let text = template.text(scope)?;
                let malformed = |_| {
                    format!(
                        "\"{text:.60}\" is not a time with its offset before the year 9999, such as 2030-01-31T09:00:00Z"
                    )
                };
                text.parse().map(jiff::Timestamp::as_millisecond).map_err(malformed)
            }
        }
    }

    pub(super) fn template(&self) -> &Template {
        let (Self::For(template) | Self::Until(template)) = self;
        template
    }

    /// Where it has no expression, it is judged now. `limit` is the longest that it may then be.
    fn checked(self, limit: Option<Duration>) -> Result<Self, String> {
        if self.template().expressions().next().is_none() {
            self.end(0, &Scope::null())?;
            if let Self::For(template) = &self {
                let length: Duration = template.text(&Scope::null())?.parse()?;
                if limit.is_some_and(|limit| length > limit) {
                    return Err(LONGER_THAN_THE_SAGA.into());
                }
            }
        }
        Ok(self)
    }
}

impl Await {
    /// After which it ends by itself.
    pub fn period(&self) -> Option<&Period> {
        if let Awaited::Sleep(period) = &self.awaited { Some(period) } else { self.timeout.as_ref() }
    }

    /// Of whichever of `await`, `poll` and `sleep` the step has.
    pub(super) fn compile(context: &Context<'_>, errors: &mut ValidationErrors) -> Option<Self> {
        match (&context.spec.awaits, &context.spec.poll, &context.spec.sleep) {
            (Some(awaits), ..) => Some(Self::for_message(awaits, context, errors)),
            (_, Some(poll), _) => Self::for_poll(poll, context, errors),
            (.., Some(sleep)) => Self::for_time(sleep, context, errors),
            _ => None,
        }
    }

    fn new(awaited: Awaited, step: &str) -> Self {
        let awaits = Self { signal: String::new(), awaited, timeout: None, reject_when: None, remind: None };
        Self { signal: format!("{}:{step}", awaits.noun()), ..awaits }
    }

    fn for_message(spec: &AwaitSpec, context: &Context<'_>, errors: &mut ValidationErrors) -> Self {
        let (at, sees) = (|field| context.at(field), context.sees.with_step(context.index));
        errors.require(spec.signal.is_some() != spec.event.is_some(), at("await"), "needs either signal or event");
        errors.require(spec.signal.as_deref().is_none_or(is_name), at("await.signal"), NAME_RULE);
        let event = spec.event.as_ref().and_then(|event| Listen::awaited(event, &at("await.event"), errors));
        let mut awaits = Self::new(event.map_or(Awaited::Signal, Awaited::Event), &context.spec.name);
        awaits.signal = spec.signal.clone().unwrap_or(awaits.signal);
        awaits.timeout = spec.timeout.as_ref().and_then(|text| {
            let period = sees.template(text).and_then(|text| Period::For(text).checked(context.saga.timeout));
            errors.note(at("await.timeout"), period)
        });
        let judged = sees.with(if spec.event.is_some() { "event" } else { "signal" });
        awaits.reject_when =
            spec.reject_when.as_ref().and_then(|text| errors.note(at("await.rejectWhen"), condition(text, &judged)));
        awaits.remind = spec.remind.clone().and_then(|remind| {
            let RemindSpec { every, method, url, headers, secret_headers, oauth2, body, form, descriptors } = remind;
            let request = CallSpec { method, url: Some(url), headers, secret_headers, oauth2, ..CallSpec::default() };
            let call =
                CallPlan::compile(&CallSpec { body, form, descriptors, ..request }, &sees, &at("await.remind"), errors);
            Some(Repeated { every: every.0, call: call?.into() })
        });
        awaits
    }

    fn for_poll(spec: &PollSpec, context: &Context<'_>, errors: &mut ValidationErrors) -> Option<Self> {
        let PollSpec {
            url,
            headers,
            secret_headers,
            oauth2,
            body,
            descriptors,
            every,
            timeout,
            succeed_when,
            reject_when,
        } = spec.clone();
        let request =
            CallSpec { url: Some(url), headers, secret_headers, oauth2, body, descriptors, ..CallSpec::default() };
        let request = CallSpec { succeed_when: Some(succeed_when), reject_when, ..request }.reading();
        let sees = context.sees.with_step(context.index);
        let call = CallPlan::compile(&request, &sees.with("call"), &context.at("poll"), errors);
        let limit = context.saga.timeout.filter(|_| timeout.is_some());
        let timeout = sees.template(&timeout.unwrap_or_else(|| defaults::POLL_TIMEOUT.to_string()));
        let timeout =
            errors.note(context.at("poll.timeout"), timeout.and_then(|text| Period::For(text).checked(limit)));
        let poll = Repeated { every: every.unwrap_or(defaults::POLL_EVERY).0, call: call?.into() };
        Some(Self { timeout, ..Self::new(Awaited::Poll(poll), &context.spec.name) })
    }

    fn for_time(spec: &SleepSpec, context: &Context<'_>, errors: &mut ValidationErrors) -> Option<Self> {
        let period = match (&spec.period, &spec.until) {
            (Some(text), None) => context.sees.template(text).map(Period::For),
            (None, Some(text)) => context.sees.template(text).map(Period::Until),
            _ => Err("needs either for or until".into()),
        };
        // Past the point of no return, the saga's timeout no longer counts.
        let limit = context.saga.timeout.filter(|_| context.spec.kind != Some(Kind::Retriable));
        let period = errors.note(context.at("sleep"), period.and_then(|period| period.checked(limit)))?;
        Some(Self::new(Awaited::Sleep(period), &context.spec.name))
    }

    /// What it waits for, which is also the name under which expressions see that.
    pub fn noun(&self) -> &'static str {
        match self.awaited {
            Awaited::Signal => "signal",
            Awaited::Event(_) => "event",
            Awaited::Poll(_) => "poll",
            Awaited::Sleep(_) => "time",
        }
    }

    pub fn is_for_signal(&self) -> bool {
        matches!(self.awaited, Awaited::Signal)
    }

    pub fn event(&self) -> Option<&Arc<Listen>> {
        if let Awaited::Event(listen) = &self.awaited { Some(listen) } else { None }
    }

    pub fn poll(&self) -> Option<&Repeated> {
        if let Awaited::Poll(poll) = &self.awaited { Some(poll) } else { None }
    }

    /// Those outside its calls.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let sleep = if let Awaited::Sleep(period) = &self.awaited { Some(period) } else { None };
        self.timeout.iter().chain(sleep).flat_map(|period| period.template().expressions()).chain(&self.reject_when)
    }
}
