//! Which steps come before which, and whether that order has one clear point of no return.

use super::{Kind, StepSpec};
use crate::ValidationErrors;

/// Steps, by their places in the list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepSet(u128);

impl StepSet {
    pub fn contains(self, step: usize) -> bool {
        self.0 >> step & 1 == 1
    }

    pub fn with(self, step: usize) -> Self {
        Self(self.0 | 1 << step)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u128::BITS - self.0.leading_zeros()) as usize).filter(move |&step| self.contains(step))
    }
}

impl FromIterator<usize> for StepSet {
    fn from_iter<I: IntoIterator<Item = usize>>(steps: I) -> Self {
        steps.into_iter().fold(Self::default(), Self::with)
    }
}

/// For each step, all the steps that end before it begins.
pub fn ancestors(steps: &[StepSpec], errors: &mut ValidationErrors) -> Vec<StepSet> {
    let mut before = vec![StepSet::default(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        let Some(names) = &step.after else {
            before[index] = index.checked_sub(1).map_or(StepSet::default(), |above| StepSet::default().with(above));
            continue;
        };
        for name in names {
            match steps.iter().position(|other| other.name == *name) {
                Some(other) => before[index] = before[index].with(other),
                None => errors.add(format!("spec.steps[{index}].after"), format!("there is no step {name:?}")),
            }
        }
    }
    for via in 0..steps.len() {
        let further = before[via];
        before.iter_mut().filter(|set| set.contains(via)).for_each(|set| set.0 |= further.0);
    }
    if let Some(first) = (0..steps.len()).find(|&step| before[step].contains(step)) {
        let cycle = before[first].iter().filter(|&other| before[other].contains(first));
        let names = cycle.map(|step| steps[step].name.as_str()).collect::<Vec<_>>().join(", ");
        let message = format!("is in a cycle ({names}); a step with no `after` waits for the step above it");
        errors.add(format!("spec.steps[{first}].after"), message);
    } else {
        check_kinds(steps, &before, errors);
    }
    before
}

/// Whatever can fail the run must have ended before anything begins that cannot be undone.
fn check_kinds(steps: &[StepSpec], before: &[StepSet], errors: &mut ValidationErrors) {
    let kind = |step: usize| steps[step].kind.unwrap_or(Kind::Compensable);
    let pivot = (0..steps.len()).find(|&step| kind(step) == Kind::Pivot);
    for step in 0..steps.len() {
        let message = match (kind(step), pivot) {
            (_, Some(pivot)) if pivot == step => continue,
            (own, Some(pivot)) => {
                let name = &steps[pivot].name;
                match (own, before[step].contains(pivot), before[pivot].contains(step)) {
                    (Kind::Compensable, false, true) | (Kind::Retriable, true, false) => continue,
                    (Kind::Pivot, ..) => format!("is a second pivot after {name:?}; make it compensable or retriable"),
                    (_, true, _) => {
                        format!("comes after the pivot {name:?}; give it `kind: retriable`, or move it before")
                    }
                    (_, _, true) => format!(
                        "is retriable and comes before the pivot {name:?}; make it compensable, or move it after"
                    ),
                    _ => format!("runs beside the pivot {name:?}; order the two with `after`"),
                }
            }
            (Kind::Compensable, None) => {
                let Some(first) =
                    (0..steps.len()).find(|&index| kind(index) == Kind::Retriable && !before[index].contains(step))
                else {
                    continue;
                };
                let name = &steps[first].name;
                format!(
                    "does not come before {name:?}, the point of no return; give it `kind: retriable`, \
                     or move it before"
                )
            }
            (_, None) => continue,
        };
        errors.add(format!("spec.steps[{step}]"), message);
    }
}
