//! The shop's cases through the library, with no macro.

use pgcase_runner::{
    case_dsl::load_file,
    evidence::Origin,
    suite::{Event, Manifest, Options, Runner},
    target::Spec,
};
use std::path::Path;

#[tokio::test]
async fn the_cases_hold_on_the_oldest_and_the_newest_server() {
    let path = Path::new("cases/SH001.json");
    let manifest = Manifest { origin: Origin::File(path.into()), plan: load_file(path).unwrap() };
    let runner = Runner::new(Options { targets: Spec::parse(&["10", "18"]).unwrap(), ..Options::default() });
    let show = |event: Event| {
        if let Event::Finished(done) = event {
            println!("{} on {}: {:?}", done.case.id, done.target, done.result.status);
        }
    };
    let summary = runner.run(vec![manifest], show).await.unwrap();
    assert_eq!(summary.passed, 2, "{summary:?}");
}
