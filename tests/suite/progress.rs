//! Progress reports.

use std::sync::{Arc, Mutex};

use treepack::{Array, LoadOptions, SaveOptions, Value};
use treepack_tests::noise;

type Reports = Arc<Mutex<Vec<(u64, u64)>>>;

fn recorder(reports: &Reports) -> impl Fn(u64, u64) + Send + Sync + 'static {
    let reports = reports.clone();
    move |done, total| reports.lock().unwrap().push((done, total))
}

#[track_caller]
fn assert_climbs_to(reports: &Reports, total: usize, at_least: usize) {
    let (reports, total) = (std::mem::take(&mut *reports.lock().unwrap()), total as u64);
    assert!(
        reports.len() >= at_least && reports.is_sorted() && reports.iter().all(|report| report.1 == total),
        "{reports:?}"
    );
    assert_eq!(reports.last(), Some(&(total, total)));
}

#[test]
fn progress_climbs_to_its_total() {
    let reports = Reports::default();
    let (saving, loading) =
        (SaveOptions::new().progress(recorder(&reports)), LoadOptions::new().progress(recorder(&reports)));
    let text = saving.to_vec(&Value::list([5 << 20, 10].map(|len| Array::from(noise(len, 1))))).unwrap();
    assert_climbs_to(&reports, text.len(), 10);
    loading.from_slice::<Value>(&text).unwrap();
    assert_climbs_to(&reports, (5 << 20) + 10, 10);
    loading.from_slice::<serde::de::IgnoredAny>(&text).unwrap();
    assert_climbs_to(&reports, (5 << 20) + 10, 1);
    loading.select(["0"]).open_reader(&text[..]).unwrap().verify().unwrap();
    assert_climbs_to(&reports, 5 << 20, 10);
    saving.to_vec(&1).unwrap();
    assert_climbs_to(&reports, 2, 1);
}
