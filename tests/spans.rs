//! The `tracing` spans.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use treepack::{Array, Targets};

/// Each span as its name and its fields.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<String>>>);

fn fields(line: &mut String) -> impl FnMut(&tracing::field::Field, &dyn Debug) {
    |field, value| write!(line, " {field}={value:?}").unwrap()
}

impl Subscriber for Spans {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let (mut spans, mut line) = (self.0.lock().unwrap(), span.metadata().name().to_owned());
        span.record(&mut fields(&mut line));
        spans.push(line);
        Id::from_u64(spans.len() as u64)
    }

    fn record(&self, id: &Id, values: &Record<'_>) {
        values.record(&mut fields(&mut self.0.lock().unwrap()[id.into_u64() as usize - 1]));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn saving_and_loading_have_spans_with_byte_counts() {
    let (folder, spans) = (tempfile::tempdir().unwrap(), Spans::default());
    let file = folder.path().join("state.json");
    tracing::subscriber::with_default(spans.clone(), || {
        treepack::save(&file, &Array::from(vec![0f32; 10])).unwrap();
        treepack::load::<Array>(&file).unwrap();
        treepack::open(&file).unwrap();
        treepack::restore_into(&file, Targets::new().with("", &mut vec![0f32; 10])).unwrap();
        treepack::to_vec(&1).unwrap();
    });
    let counts = format!("file={} bytes={} array_bytes=40", file.display(), file.metadata().unwrap().len());
    let expected = [
        format!("save {counts}"),
        "commit sync=true".to_owned(),
        format!("load {counts}"),
        format!("open {counts}"),
        format!("restore_into {counts}"),
        "save bytes=2 array_bytes=0".to_owned(),
    ];
    assert_eq!(*spans.0.lock().unwrap(), expected);
}
