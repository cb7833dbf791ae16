//! What one evaluation may cost. The values are a client's, and a short expression can make a great deal of them.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr, Interrupt,
    common::{
        ast::{CallExpr, Expr},
        types::{CelBool, CelBytes, CelString, Kind},
        value::{CowVal, Val},
    },
};
use regex::Regex;

use super::ENV;

/// Of the values that it reads, once they are parsed. Any one input or response fits.
const MAX_READ: usize = 128 << 20;
const MAX_BUILT: usize = 32 << 20;
/// Of the processor's time, so that a busy machine fails no expression.
const MAX_TIME: Duration = Duration::from_secs(1);
/// What a value takes beside its text: parsed and converted, or built.
pub const PARSED_VALUE: usize = 200;
const BUILT_VALUE: usize = 48;
const CACHED_PATTERNS: usize = 16;

/// Passes its argument on, and counts it as built.
const KEEP: &str = "#keep";
const MATCHES: &str = "#matches";
/// The library's functions whose cost can be the product of their arguments' sizes, and what they are called by here.
const COSTLY: [(&str, &str); 5] = [
    ("replace", "#replace"),
    ("join", "#join"),
    ("split", "#split"),
    ("indexOf", "#indexOf"),
    ("lastIndexOf", "#lastIndexOf"),
];

type Outcome<'a, 'v> = Result<CowVal<'a, 'v>, ExecutionError>;
type Function = Box<dyn for<'a, 'v> Fn(&mut FunctionContext<'a, 'v>) -> Outcome<'a, 'v> + Send + Sync>;

pub struct Budget {
    read: AtomicUsize,
    built: AtomicUsize,
    began: Instant,
    /// When the time was first looked at. Most evaluations end before they need it.
    processor_time: OnceLock<Duration>,
    /// `||` and `&&` can swallow an error, so it is kept here too.
    pub exceeded: OnceLock<String>,
}

/// Makes a value count as built. Returns the function that this needs.
pub fn keep(node: &mut IdedExpr) -> &'static str {
    node.expr = Expr::Call(CallExpr { func_name: KEEP.into(), target: None, args: vec![node.clone()] });
    KEEP
}

/// Puts one of ours in the place of a costly function, and returns its name.
pub fn guard(call: &mut CallExpr) -> Option<&'static str> {
    let costly = COSTLY.iter().find(|(name, _)| *name == call.func_name && call.target.is_some());
    let ours = if call.func_name == "matches" { MATCHES } else { costly?.1 };
    call.args.splice(..0, call.target.take().map(|target| *target));
    call.func_name = ours.into();
    Some(ours)
}

impl Budget {
    pub fn new() -> Arc<Self> {
        let (read, built, processor_time, exceeded) = Default::default();
        Arc::new(Self { read, built, began: Instant::now(), processor_time, exceeded })
    }

    /// Adds the function that is called by this name, if it is one of these.
    pub fn add_to(self: &Arc<Self>, context: &mut Context<'_, '_>, name: &str) {
        let budget = self.clone();
        let function: Function = match COSTLY.iter().find(|(_, ours)| *ours == name) {
            Some(&(original, _)) => Box::new(move |call| budget.call_library(original, std::mem::take(&mut call.args))),
            None if name == MATCHES => Box::new(|call| matches(&call.args)),
            None if name == KEEP => Box::new(move |call| {
                let value = call.args.remove(0);
                budget.build(size_of_value(&*value)).map(|()| value)
            }),
            None => return,
        };
        context.add_function(name, function).expect("no standard function has such a name");
    }

    /// `None` past the limit.
    pub fn read(&self, bytes: usize) -> Option<()> {
        let fits = self.read.fetch_add(bytes, Relaxed) + bytes <= MAX_READ;
        self.require(fits, || format!("what it reads is over the limit of {} MiB, once parsed", MAX_READ >> 20)).ok()
    }

    fn build(&self, bytes: usize) -> Result<(), ExecutionError> {
        let fits = bytes <= MAX_BUILT && self.built.fetch_add(bytes, Relaxed) + bytes <= MAX_BUILT;
        self.require(fits, || format!("what it builds is over the limit of {} MiB", MAX_BUILT >> 20))
    }

    fn require(&self, holds: bool, why: impl FnOnce() -> String) -> Result<(), ExecutionError> {
        if !holds {
            self.exceeded.get_or_init(why);
        }
        if self.exceeded.get().is_some() { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }

    fn call_library<'a, 'v>(&self, name: &str, arguments: Vec<CowVal<'a, 'v>>) -> Outcome<'a, 'v> {
        let function = ENV.function(name).and_then(|declared| declared.find_overload(true, &arguments));
        let function = function.ok_or_else(|| ExecutionError::function_error(name, "it does not take such values"))?;
        let [this, first, second] =
            [0, 1, 2].map(|at| arguments.get(at).and_then(|value| text(&**value)).unwrap_or_default());
        match name {
            "replace" => self.build(this.len() + this.matches(first).count().saturating_mul(second.len()))?,
            "split" => self.build(this.len() + this.matches(first).count() * BUILT_VALUE)?,
            "join" => {
                let list = &*arguments[0];
                self.build(size_of_value(list) + elements(list).count().saturating_mul(first.len()))?
            }
            // The library compares the needle at each position.
            _ => self.require(this.len().saturating_mul(first.len()) <= 1 << 32, too_slow)?,
        }
        function(arguments)
    }
}

impl Interrupt for Budget {
    fn is_interrupted(&self) -> bool {
        let has_time = self.began.elapsed() < MAX_TIME / 20 || {
            let now = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default();
            now - *self.processor_time.get_or_init(|| now) < MAX_TIME
        };
        self.require(has_time, too_slow).is_err()
    }
}

fn too_slow() -> String {
    format!("it would take longer than the limit of {MAX_TIME:?}")
}

fn text<'a>(value: &'a (dyn Val + '_)) -> Option<&'a str> {
    value.downcast_ref::<CelString>().map(|text| text.inner())
}

/// Of a map, its keys.
fn elements<'a, 'v>(value: &'a (dyn Val + 'v)) -> impl Iterator<Item = &'a (dyn Val + 'v)> {
    let mut elements = value.as_iterable().map(|iterable| iterable.iter());
    std::iter::from_fn(move || elements.as_mut()?.next())
}

fn size_of_value(value: &dyn Val) -> usize {
    let fields = value.as_indexer().filter(|_| value.get_type().kind() == Kind::Map);
    let field = |key| fields.and_then(|fields| fields.get(key).ok()).map_or(0, |field| size_of_value(&*field));
    let own = text(value).map(str::len).or(value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()));
    BUILT_VALUE + own.unwrap_or_else(|| elements(value).map(|element| size_of_value(element) + field(element)).sum())
}

/// The library's own would compile the pattern at each call, which takes far longer than to match it.
fn matches<'a, 'v>(arguments: &[CowVal<'a, 'v>]) -> Outcome<'a, 'v> {
    static COMPILED: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
    let failure = |why: &dyn std::fmt::Display| ExecutionError::function_error("matches", why);
    let [Some(subject), Some(pattern)] = Vec::from_iter(arguments.iter().map(|value| text(&**value)))[..] else {
        return Err(failure(&"it takes a text and a pattern"));
    };
    let cache = || COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let known = cache().get(pattern).cloned();
    let regex = match known {
        Some(regex) => regex,
        None => {
            let (regex, mut cache) = (Arc::new(Regex::new(pattern).map_err(|error| failure(&error))?), cache());
            if cache.len() >= CACHED_PATTERNS {
                cache.extract_if(|_, _| true).next();
            }
            cache.entry(pattern.into()).or_insert(regex).clone()
        }
    };
    Ok(CowVal::owned(CelBool::from(regex.is_match(subject))))
}
