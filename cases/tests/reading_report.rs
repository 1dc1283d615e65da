//! `pgcase report`: merging, and whose files it touches. `.ci/browser` tests the pages in a browser.

mod support;

use serde_json::json;
use std::fs;
use support::{Desk, divide, manifest};

fn desk() -> Desk {
    let desk = Desk::new();
    let cases = json!([{ "id": "first", "steps": [divide()] }, { "id": "second", "steps": [divide()] }]);
    desk.write_json("m.json", &manifest("22012", cases));
    desk
}

fn page(desk: &Desk, name: &str) -> String {
    fs::read_to_string(desk.path(name)).unwrap()
}

#[test]
fn shards_merge_in_any_order() {
    let desk = desk();
    desk.pgcase(&["run", "m.json", "-t", "18", "--case", "first", "--out", "a"]).exits(0);
    desk.pgcase(&["report", "a", "--out", "part"]).exits(0);
    assert!(page(&desk, "part/index.html").contains("<small>1/2</small>"));
    desk.pgcase(&["run", "m.json", "-t", "18", "--case", "second", "--out", "b"]).exits(0);
    desk.pgcase(&["run", "m.json", "-t", "17", "--out", "c"]).exits(0);
    desk.pgcase(&["report", "a", "b", "c", "--out", "one"]).exits(0).says("1 code on 2 targets").never_says("warning");
    desk.pgcase(&["report", "c", "b", "a", "a", "--out", "two"]).exits(0);
    assert!(page(&desk, "one/index.html").contains("<b>4</b> passed"));
    assert!(page(&desk, "one/changes.html").contains("2 agree, 0 differ"));
    for name in ["index.html", "changes.html", "codes/22012.html"] {
        assert_eq!(page(&desk, &format!("one/{name}")), page(&desk, &format!("two/{name}")));
    }
}

#[test]
fn merging_hides_no_failure_and_mixes_no_revisions() {
    let desk = Desk::new();
    let only_18 = json!({ "sql": "SHOW server_version", "expect": { "rows": [[{ "matches": "^18" }]] } });
    let mut written = manifest("22012", json!([{ "id": "new", "steps": [divide(), only_18] }]));
    desk.write_json("m.json", &written).pgcase(&["run", "m.json", "-t", "db=17", "--out", "a"]).exits(1);
    desk.pgcase(&["run", "m.json", "-t", "db=18", "--out", "b"]).exits(0);
    desk.pgcase(&["report", "a", "b", "--out", "site"]).exits(0).says("shown as failed");
    assert!(page(&desk, "site/index.html").contains("<b>1</b> failed"));
    written["meaning"] = "Revised".into();
    desk.write_json("m.json", &written).pgcase(&["run", "m.json", "-t", "18", "--out", "c"]).exits(0);
    desk.pgcase(&["report", "b", "c", "--out", "site"]).exits(0).says("2 revisions of m.json");
    assert!(page(&desk, "site/changes.html").contains("0 agree, 0 differ, 2 not compared"));
}

#[test]
fn only_its_own_files_are_replaced_or_removed() {
    let desk = desk();
    desk.pgcase(&["report", ".", "--out", "site"]).exits(2).says("no evidence");
    desk.pgcase(&["run", "m.json", "-t", "18", "--out", "a"]).exits(0);
    desk.pgcase(&["run", "57P01", "-t", "18", "--out", "b"]).exits(0);
    desk.write("site/report.css", "mine")
        .pgcase(&["report", "a", "--out", "site"])
        .exits(2)
        .says("will not be written over");
    assert_eq!(fs::read_dir(desk.path("site")).unwrap().count(), 1);

    fs::rename(desk.path("site/report.css"), desk.path("mine.css")).unwrap();
    std::os::unix::fs::symlink(desk.path("mine.css"), desk.path("site/report.css")).unwrap();
    desk.pgcase(&["report", "a", "--out", "site"]).exits(2);
    assert_eq!(page(&desk, "mine.css"), "mine");

    fs::remove_file(desk.path("site/report.css")).unwrap();
    desk.write("site/codes/23505.html", "mine").pgcase(&["report", "a", "b", "--out", "site"]).exits(0);
    assert!(desk.path("site/codes/57P01.html").exists());
    desk.pgcase(&["report", "a", "--out", "site"]).exits(0);
    assert!(!desk.path("site/codes/57P01.html").exists());
    assert_eq!(page(&desk, "site/codes/23505.html"), "mine");
}
