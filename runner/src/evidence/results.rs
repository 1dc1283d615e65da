//! Results on their way to the store.

use case_dsl::evidence::{CaseResult, Environment};

/// What some cases of one manifest did.
#[derive(Default)]
pub struct Results(pub(super) Vec<OnTarget>);

pub(super) struct OnTarget {
    pub target: String,
    pub environment: Environment,
    /// In the order in which they ended.
    pub cases: Vec<CaseResult>,
}

impl Results {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keep(&mut self, target: &str, environment: &Environment, mut result: CaseResult) {
        result.assertions.shrink_to_fit();
        result.observed.steps.shrink_to_fit();
        match self.0.iter_mut().find(|known| known.target == target) {
            Some(known) => known.cases.push(result),
            None => {
                self.0.push(OnTarget { target: target.into(), environment: environment.clone(), cases: vec![result] })
            }
        }
    }

    pub fn append(&mut self, later: Self) {
        for OnTarget { target, environment, cases } in later.0 {
            cases.into_iter().for_each(|result| self.keep(&target, &environment, result));
        }
    }

    /// Whether each of these cases has a result on the target.
    pub(super) fn cover(&self, target: &str, case_ids: &[String]) -> bool {
        let cases = self.0.iter().filter(|known| known.target == target).flat_map(|known| &known.cases);
        cases.map(|case| &case.case_id).collect::<std::collections::HashSet<_>>().len() == case_ids.len()
    }
}
