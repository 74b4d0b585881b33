use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use treepack::ErrorKind::{Invalid, Mismatch};
use treepack::{
    Array, Callable, Callback, Dict, Format, LoadOptions, Record, Registered, Registry, SaveOptions, Tuple,
    Value,
};
use treepack_tests::files::containers;
use treepack_tests::{assert_fails, parse};

type Rate = dyn Fn(u64) -> f64 + Send + Sync;

/// It has no serde.
#[derive(Clone, Debug, PartialEq)]
struct Foreign(Vec<f32>);

fn registry() -> Registry {
    Registry::new()
        .handler(|foreign: &Foreign| Array::from(foreign.0.clone()), |array| array.into_vec().map(Foreign))
        .callback("pkg.linear", |slope: f64| -> Arc<Rate> { Arc::new(move |step| slope * step as f64) })
        .callback("pkg.sum", |parts: Vec<Callback<Rate>>| -> Arc<Rate> {
            Arc::new(move |step| parts.iter().map(|part| part(step)).sum())
        })
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct State {
    #[serde(with = "treepack::registered")]
    one: Foreign,
    many: BTreeMap<u8, Option<Registered<Foreign>>>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Rest {
    rate: Callback<Rate>,
    buffered: Registered<Foreign>,
}

fn state() -> State {
    let parts = [1.0, 0.5].map(|slope| registry().make::<Rate>("pkg.linear", &slope).unwrap());
    let rest =
        Rest { rate: registry().make("pkg.sum", &parts).unwrap(), buffered: Registered(Foreign(vec![3.0])) };
    State {
        one: Foreign(vec![1.0; 300_000]),
        many: [(0, None), (1, Some(Registered(Foreign(vec![2.0]))))].into(),
        rest,
    }
}

#[test]
fn handlers_and_callbacks_work_in_every_format() {
    for options in
        containers().into_iter().chain([SaveOptions::new(), SaveOptions::new().format(Format::Pickle)])
    {
        let file = options.registry(&registry()).to_vec(&state()).unwrap();
        let loaded: State = LoadOptions::new().registry(&registry()).from_slice(&file).unwrap();
        assert!(loaded.one == state().one && loaded.many == state().many && (loaded.rest.rate)(2) == 3.0);
    }

    let tree = registry().to_value(&state()).unwrap();
    assert_eq!(tree["rate/state/1"], Callable::new("pkg.linear", 0.5).into());
    assert!(registry().from_value::<State>(tree).unwrap() == state());
}

#[test]
fn what_the_registry_lacks_is_an_error_that_says_what_it_has() {
    assert_fails(
        treepack::to_vec(&state()),
        Invalid,
        "at /one: the registry in the options has no handler for suite::registry::Foreign",
    );
    assert!(serde_json::to_string(&state()).unwrap_err().to_string().contains("handler"));
    assert_fails(
        treepack::from_value::<State>(registry().to_value(&state()).unwrap()),
        Mismatch,
        "at /one: ",
    );

    let load = |node: Callable| registry().from_value::<Vec<Callback<Rate>>>(Value::list([node]));
    assert_fails(
        load(Callable::new("os.system", "true")),
        Mismatch,
        r#"at /0: the callback "os.system" is not in the registry, which has ["pkg.linear", "pkg.sum"]"#,
    );
    assert_fails(load(Callable::new("pkg.linear", "steep")), Mismatch, r#"the state of "pkg.linear""#);
    let strict = Registry::new().try_callback("pkg.positive", |rate: f64| {
        if rate > 0.0 { Ok(Arc::new(rate)) } else { Err("too low") }
    });
    assert_fails(strict.make::<f64>("pkg.positive", &0.0), Mismatch, "too low");
    assert_fails(registry().make::<dyn Fn()>("pkg.linear", &1.0), Mismatch, "is not registered as");
    assert_fails(
        registry().from_value::<Registered<Foreign>>(Array::from(vec![1u8]).into()),
        Mismatch,
        "float32",
    );
}

#[test]
fn extending_a_clone_changes_no_other_registry() {
    let in_unit = |registry: Registry, unit: u128| {
        registry.handler(
            move |time: &Duration| time.as_millis() / unit,
            move |count| Ok::<_, Infallible>(Duration::from_millis((count * unit) as u64)),
        )
    };
    let base = registry();
    let millis = in_unit(base.clone(), 1);
    let (seconds, time) = (in_unit(millis.clone(), 1000), Registered(Duration::from_secs(2)));
    assert_eq!([millis, seconds].map(|registry| registry.to_value(&time).unwrap()), [2000.into(), 2.into()]);
    assert_fails(base.to_value(&time), Invalid, "no handler");
}

#[test]
fn a_sentinel_comes_back_as_itself() {
    let [missing, other] = [(); 2].map(|()| Arc::new(0u8));
    let registry = Registry::new().sentinel("pkg.MISSING", missing.clone());
    let file = treepack::pickle::dumps(&registry.make::<u8>("pkg.MISSING", &()).unwrap()).unwrap();
    let loaded: Callback<u8> = LoadOptions::new().registry(&registry).from_slice(&file).unwrap();
    assert!(loaded.is(&missing) && !loaded.is(&other));
}

#[test]
fn the_longest_rename_is_applied_once_in_every_format() {
    let tree = |[record, tuple, callable, key, other]: [&str; 5]| {
        let fields = [
            (Value::from(Tuple::new([0]).with_class(key)), Value::from(Tuple::new([1]).with_class(tuple))),
            ("f".into(), Callable::new(callable, Value::Null).into()),
        ];
        let inner = Dict::from_iter([("inner", Dict::from_entries(fields).unwrap())]);
        Value::list([Record::new(record, inner), Record::new(other, Dict::new())])
    };
    let old = tree(["old.State", "old.sub.Pair", "old.f", "new.Key", "older.State"]);
    let expected = tree(["lib.Train", "new.sub.Pair", "new.f", "newest.Key", "older.State"]);
    let registry =
        Registry::new().rename("old", "new").rename("old.State", "lib.Train").rename("new", "newest");
    for format in [Format::Json, Format::Npz, Format::Safetensors, Format::Pickle] {
        let file = SaveOptions::new().format(format).to_vec(&old).unwrap();
        assert_eq!(LoadOptions::new().registry(&registry).open_reader(&file[..]).unwrap(), expected);
    }
    let moved = parse(r#"{"type": "__callable__", "__name__": "gone.linear", "__data__": 2}"#);
    assert_eq!(self::registry().rename("gone", "pkg").from_value::<Callback<Rate>>(moved).unwrap()(3), 6.0);
}
