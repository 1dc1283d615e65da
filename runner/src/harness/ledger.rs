//! Gathers the results of a manifest's tests, so that its evidence is written once and not once for each test.

use crate::{
    evidence::{Origin, Results, Store},
    report,
};
use anyhow::Result;
use case_dsl::plan::Header;
use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, Once, PoisonError},
};

/// A manifest of which some tests have begun.
struct Open {
    store: Store,
    header: Header,
    results: Results,
    tests_ended: usize,
}

/// By the manifest's path.
static OPEN: Mutex<BTreeMap<String, Open>> = Mutex::new(BTreeMap::new());

fn open() -> MutexGuard<'static, BTreeMap<String, Open>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Call it before a test runs. `store` is asked for only by a manifest's first.
pub fn begin(file: &str, header: &Header, store: impl FnOnce() -> Result<Store>) -> Result<()> {
    static FIRST: Once = Once::new();
    // SAFETY: `store_the_rest` takes no arguments, does not unwind, and lives as long as the program.
    FIRST.call_once(|| _ = unsafe { libc::atexit(store_the_rest) });
    let mut open = open();
    if !open.contains_key(file) {
        open.insert(
            file.into(),
            Open { store: store()?, header: header.clone(), results: Results::default(), tests_ended: 0 },
        );
    }
    Ok(())
}

/// Takes a test's results. They are stored now if it is the manifest's last, or `urgent`.
pub fn end(file: &str, results: Results, urgent: bool) -> Result<()> {
    let mut open = open();
    let manifest = open.get_mut(file).expect("the test has begun");
    manifest.results.append(results);
    manifest.tests_ended += 1;
    if urgent || manifest.tests_ended >= manifest.header.case_ids.len() { manifest.store(file) } else { Ok(()) }
}

impl Open {
    fn store(&mut self, file: &str) -> Result<()> {
        if !self.results.is_empty() {
            self.store.add(&Origin::File(file.into()), &self.header, std::mem::take(&mut self.results))?;
        }
        Ok(())
    }
}

/// A filter may have left a manifest's last test out. No test can fail any more, so the process does.
extern "C" fn store_the_rest() {
    let errors: Vec<_> = open().iter_mut().filter_map(|(file, manifest)| manifest.store(file).err()).collect();
    errors.iter().for_each(|error| report::note(&format!("error: {error:#}")));
    if !errors.is_empty() {
        // SAFETY: it has no preconditions. The supervisors stop the servers however the process ends.
        unsafe { libc::_exit(101) };
    }
}
