//! Results as JUnit XML: a suite per target, a test per case.

use super::failure;
use case_dsl::{
    SqlState,
    evidence::{CaseResult, Status},
    plan::Place,
};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use std::{collections::BTreeMap, time::Duration};

#[derive(Default)]
pub struct Junit(BTreeMap<String, Vec<TestCase>>);

impl Junit {
    pub fn add(&mut self, target: &str, code: SqlState, file: &str, place: Place, result: &CaseResult) {
        let mut status = match result.status {
            Status::Passed => TestCaseStatus::success(),
            Status::Skipped => TestCaseStatus::skipped(),
            Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Status::Errored => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        if let Some(reason) = &result.reason {
            status.set_message(super::printable(reason));
        }
        if result.status > Status::Passed {
            status.set_description(failure::describe(file, place, result));
        }
        let mut test = TestCase::new(result.case_id.as_str(), status);
        test.set_classname(format!("{target}.{code}")).set_time(Duration::from_secs_f64(result.elapsed_seconds));
        self.0.entry(target.into()).or_default().push(test);
    }

    /// A required target that cannot be had is an error, so that a CI page does not show green for it.
    pub fn add_missing_target(&mut self, target: &str, reason: &str) {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(super::printable(reason));
        self.0.entry(target.into()).or_default().push(TestCase::new("the target can be had", status));
    }

    pub fn into_xml(self) -> anyhow::Result<String> {
        let mut report = Report::new("pgcase");
        for (target, mut tests) in self.0 {
            tests.sort_by_cached_key(|test| (test.classname.as_deref().map(str::to_owned), test.name.to_string()));
            let mut suite = TestSuite::new(target);
            suite.add_test_cases(tests);
            report.add_test_suite(suite);
        }
        Ok(report.to_string()?)
    }
}
