//! CEL expressions.
//!
//! Each plain path in an expression, such as `input.items[0].sku`, is resolved on the JSON itself. CEL gets only the
//! values at those paths, and an expression that is nothing but a path skips it, which keeps its very text.

mod arithmetic;
mod budget;
pub(crate) mod number;
mod path;
mod stored;
mod time;
mod values;

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use budget::Budget;
use cel::{
    Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, MapExpr, operators},
};
pub use path::{Path, Segment};

use crate::Json;

const MAX_LENGTH: usize = 2048;
const MAX_DEPTH: usize = 48;
const MAX_ITERATIONS: u64 = 100_000;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    env.add_extension(cel::extensions::strings).expect("the strings library fits the standard one");
    Arc::new(env)
});

/// The variables that an expression sees, as one JSON object.
pub type Scope = Json;

#[derive(Debug, Default)]
pub struct Expression {
    source: String,
    /// With each path replaced by a variable that is named by its place in `paths`.
    tree: IdedExpr,
    paths: Vec<Use>,
    /// Its decimal literals, replaced in the same way.
    constants: Vec<Value>,
    /// Those of [`arithmetic`] and [`budget`] that it calls.
    functions: BTreeSet<&'static str>,
    has_bare_division: bool,
}

/// Where in an expression a node stands.
#[derive(Clone, Copy, Default)]
struct Position {
    depth: usize,
    /// Within `round` or `int`.
    is_rounded: bool,
    /// In an expression that computes by [`stored`].
    is_stored: bool,
}

#[derive(Debug)]
enum Use {
    Value(Path),
    /// In `has(...)`.
    Presence(Path),
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        let source = source.trim();
        if source.is_empty() {
            return Err("the expression is empty".into());
        }
        if source.len() > MAX_LENGTH {
            return Err(format!("the expression is over the limit of {MAX_LENGTH} bytes"));
        }
        let mut expression = Self { source: source.into(), ..Self::default() };
        // The parser is recursive, and would need more than a task's stack for what the length permits.
        let parsed = std::thread::scope(|threads| {
            let parser = std::thread::Builder::new().stack_size(256 << 20);
            parser.spawn_scoped(threads, || expression.parse()).ok()?.join().ok()
        });
        parsed.unwrap_or_else(|| Err("it cannot be parsed".into())).map_err(|cause| format!("`{source}`: {cause}"))?;
        Ok(expression)
    }

    /// A condition is a bare expression. One that is wrapped in `${...}` means the same.
    pub fn condition(source: &str) -> Result<Self, String> {
        Self::compile(source.trim().strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or(source))
    }

    fn parse(&mut self) -> Result<(), String> {
        let first_error =
            |errors: cel::ParseErrors| errors.errors.into_iter().next().map(|error| error.msg).unwrap_or_default();
        let parsed = ENV.compile(&self.source).map_err(first_error)?;
        let mut tree = parsed.expression().clone();
        self.prepare(&mut tree, &mut Vec::new(), Position::default())?;
        if self.has_bare_division {
            (tree, self.paths, self.constants, self.functions) =
                (parsed.expression().clone(), Vec::new(), Vec::new(), BTreeSet::new());
            self.prepare(&mut tree, &mut Vec::new(), Position { is_stored: true, ..Position::default() })?;
        }
        self.tree = tree;
        Ok(())
    }

    /// Lifts out the paths, checks that each function exists, and swaps in exact arithmetic.
    fn prepare(&mut self, node: &mut IdedExpr, locals: &mut Vec<String>, position: Position) -> Result<(), String> {
        let mut within = Position { depth: position.depth + 1, ..position };
        if position.depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        if let Some(path) = Path::of(&node.expr, locals) {
            let is_test = matches!(&node.expr, Expr::Select(select) if select.test);
            node.expr = Expr::Ident(format!("#{}", self.paths.len()));
            self.paths.push(if is_test { Use::Presence(path) } else { Use::Value(path) });
            return Ok(());
        }
        if let Expr::Literal(LiteralValue::Double(nearest)) = &node.expr
            && !position.is_stored
        {
            let exact = number::literal(*nearest.inner(), &self.source)?;
            node.expr = Expr::Ident(format!("#constant{}", self.constants.len()));
            self.constants.push(number::to_value(exact));
            return Ok(());
        }
        let outer = locals.len();
        let children: Vec<&mut IdedExpr> = match &mut node.expr {
            Expr::Call(call) => {
                self.has_bare_division |= call.func_name == operators::DIVIDE && !position.is_rounded;
                within.is_rounded |= matches!(call.func_name.as_str(), "round" | "int");
                self.prepare_call(call, position)?;
                call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
            }
            Expr::Comprehension(it) => {
                self.prepare(&mut it.iter_range, locals, within)?;
                locals.extend([it.iter_var.clone(), it.accu_var.clone()].into_iter().chain(it.iter_var2.clone()));
                vec![&mut it.accu_init, &mut it.loop_cond, &mut it.loop_step, &mut it.result]
            }
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => entry_parts(map),
            Expr::Select(select) => vec![&mut select.operand],
            Expr::Struct(_) | Expr::Unspecified => return Err("only JSON's kinds of value can be built".into()),
            Expr::Ident(_) | Expr::Literal(_) => Vec::new(),
        };
        children.into_iter().try_for_each(|child| self.prepare(child, locals, within))?;
        locals.truncate(outer);
        self.count_costs(node);
        Ok(())
    }

    /// A value grows only by a sum, by one of a few functions, or by being put in a list or a map, as macros do too.
    fn count_costs(&mut self, node: &mut IdedExpr) {
        let is_accumulator = |operand: &IdedExpr| matches!(&operand.expr, Expr::Ident(name) if name.starts_with('@'));
        let kept = match &mut node.expr {
            Expr::Call(call)
                if [operators::ADD, "#add"].contains(&call.func_name.as_str()) && !is_accumulator(&call.args[0]) =>
            {
                vec![node]
            }
            Expr::Call(call) => return self.functions.extend(budget::guard(call)),
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => entry_parts(map),
            _ => return,
        };
        self.functions
            .extend(kept.into_iter().filter(|value| !matches!(value.expr, Expr::Literal(_))).map(budget::keep));
    }

    fn prepare_call(&mut self, call: &mut CallExpr, position: Position) -> Result<(), String> {
        let name = call.func_name.as_str();
        // Macros build their lists with `+`, in place.
        let builds_list =
            name == operators::ADD && call.args.iter().any(|argument| matches!(argument.expr, Expr::List(_)));
        if position.is_stored {
            if let Some(ours) = stored::replacement(name).filter(|_| !builds_list) {
                call.func_name = ours.into();
            }
        } else if let Some(ours) =
            arithmetic::replacement(name, call.args.len()).filter(|_| !builds_list && call.target.is_none())
        {
            call.func_name = ours.into();
            self.functions.insert(ours);
        } else if let ("format", Some(text), [values]) = (name, &call.target, &mut call.args[..]) {
            let args = vec![IdedExpr::clone(text), values.clone()];
            values.expr = Expr::Call(CallExpr { func_name: arithmetic::FOR_FORMAT.into(), target: None, args });
            self.functions.insert(arithmetic::FOR_FORMAT);
        } else if let (Some(adapter), [argument]) = (arithmetic::adapter(name), &mut call.args[..]) {
            let args = vec![argument.clone()];
            argument.expr = Expr::Call(CallExpr { func_name: adapter.into(), target: None, args });
            self.functions.insert(adapter);
        } else if let (Some(target), []) =
            (call.target.as_mut().filter(|_| time::GETTERS.contains(&name)), &call.args[..])
        {
            let args = vec![IdedExpr::clone(target)];
            target.expr = Expr::Call(CallExpr { func_name: time::IN_UTC.into(), target: None, args });
            self.functions.insert(time::IN_UTC);
        } else if name == "round" {
            return Err("round takes a number and its places, as in round(input.price, 2)".into());
        } else if name.starts_with(|c: char| c.is_ascii_alphabetic()) && ENV.function(name).is_none() {
            return Err(format!("there is no function `{name}`"));
        }
        Ok(())
    }

    /// Not checked by `compile`, since the definition of a stored run must run whatever it holds.
    pub fn check_division(&self) -> Result<(), String> {
        if self.has_bare_division {
            let remedy = "put it inside round(x, places), or inside int(x) to drop the fraction";
            return Err(format!("`{}`: a division must say how it rounds; {remedy}", self.source));
        }
        Ok(())
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// What it reads of the scope.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(|(Use::Value(path) | Use::Presence(path))| path)
    }

    /// If it is nothing but a path.
    pub fn as_path(&self) -> Option<&Path> {
        if let (Expr::Ident(_), [Use::Value(path)]) = (&self.tree.expr, &self.paths[..]) { Some(path) } else { None }
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Json, String> {
        if let Some(path) = self.as_path() {
            return path.resolve(scope).cloned().ok_or_else(|| format!("{path} is missing"));
        }
        let (budget, mut variables) = (Budget::new(), values::Variables::default());
        for used in &self.paths {
            match used {
                Use::Presence(path) => variables.add(Some(&Json::of(&path.resolve(scope).is_some())), false, &budget),
                // A missing value is an error only if it is needed: `has(input.a) && input.a > 1` is fine.
                Use::Value(path) => variables.add(path.resolve(scope), self.has_bare_division, &budget),
            }
        }
        let mut context = Context::with_env(ENV.clone());
        context.set_variable_resolver(&variables);
        context.set_interrupt(&*budget);
        for name in &self.functions {
            arithmetic::add_to(&mut context, name);
            budget.add_to(&mut context, name);
        }
        if self.has_bare_division {
            stored::add_to(&mut context);
        }
        for (number, constant) in self.constants.iter().enumerate() {
            context.add_variable_from_value(format!("#constant{number}"), constant.clone());
        }
        // The values are the users' own, so a fault that they find in the library must not end the operator.
        let resolved = catch_unwind(AssertUnwindSafe(|| context.resolve(&self.tree)));
        if let Some(why) = budget.exceeded.get() {
            return Err(format!("`{}`: {why}", self.source));
        }
        let value = resolved
            .map_err(|_| format!("`{}` cannot be evaluated on these values", self.source))?
            .map_err(|error| self.explain(error))?;
        values::to_json(&value).map_err(|cause| format!("`{}` {cause}", self.source))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        self.evaluate(scope)?.text().parse().map_err(|_| format!("`{}` is neither true nor false", self.source))
    }

    fn explain(&self, error: ExecutionError) -> String {
        if let ExecutionError::UndeclaredReference(name) = &error
            && let Some(path) = name.strip_prefix('#').and_then(|number| self.paths().nth(number.parse().ok()?))
        {
            return format!("{path} is missing");
        }
        format!("`{}`: {error:.200}", self.source, error = error.to_string())
    }
}

fn entry_parts(map: &mut MapExpr) -> Vec<&mut IdedExpr> {
    let parts = map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
        EntryExpr::StructField(field) => vec![&mut field.value],
    });
    parts.collect()
}

#[cfg(test)]
mod tests;
