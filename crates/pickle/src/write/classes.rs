//! Tuples, sets, records and callables, as the objects that they stand for.

use treepack_codec::internal::{Excerpt, Step};
use treepack_codec::{Callable, Dict, Error, ErrorKind, Record, Result, Tuple, Value};

use super::Pickler;
use super::keys::Distinct;
use crate::opcodes::*;
use crate::{OBJECT_HINT, ORDERED_DICT, fields};

impl Pickler {
    pub(super) fn tuple(&mut self, tuple: &Tuple) -> Result<()> {
        if let Some(class) = tuple.class() {
            self.global(class)?;
            return self.items(tuple.items(), TUPLE).map(|()| self.emit(&[REDUCE]));
        }
        let opcode = match tuple.hint() {
            Some("set") => ADDITEMS,
            Some("frozenset") => FROZENSET,
            _ => return self.items(tuple.items(), TUPLE),
        };
        let mut items = Distinct::default();
        (0..).zip(tuple.items()).try_for_each(|(index, item)| {
            items.add(item).map_err(|error| error.within(Step::Index(index)))
        })?;
        if opcode == ADDITEMS {
            self.emit(&[EMPTY_SET]);
        }
        self.items(tuple.items(), opcode)
    }

    pub(super) fn callable(&mut self, callable: &Callable) -> Result<()> {
        if callable.state().is_null() {
            return self.global(callable.name());
        }
        let message =
            format!("the callable {} has a state, which a pickle has no place for", Excerpt(callable.name()));
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub(super) fn record(&mut self, record: &Record) -> Result<()> {
        let (class, fields) = (record.class(), record.fields());
        if record.hint() == Some(OBJECT_HINT) {
            return self.object(class, fields);
        }
        if class == ORDERED_DICT {
            self.global(class)?;
            self.emit(&[EMPTY_TUPLE, REDUCE]);
            return self.entries(fields, |_| true);
        }
        // By name, and through a call, since a Rust struct may stand for a dataclass as well as a named tuple.
        self.with_keywords(class, |pickler| pickler.dict(fields))?;
        self.emit(&[EMPTY_TUPLE, REDUCE]);
        Ok(())
    }

    /// `functools.partial(function, **keywords)`, since no opcode makes a call with keywords.
    pub(super) fn with_keywords(
        &mut self,
        function: &str,
        keywords: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.global("functools.partial")?;
        self.global(function)?;
        self.emit(&[TUPLE1]);
        keywords(self).map(|()| self.emit(&[NEWOBJ_EX]))
    }

    fn object(&mut self, class: &str, all: &Dict) -> Result<()> {
        let special = [fields::ARGS, fields::KWARGS, fields::ITEMS, fields::STATE];
        let [args, kwargs, items, state] = special.map(|name| all.get(name));
        let within = |name| move |error: Error| error.within(Step::Key(name));
        self.global(class)?;
        self.items(args.map_or(Ok(&[][..]), items_of).map_err(within(fields::ARGS))?, TUPLE)
            .map_err(within(fields::ARGS))?;
        kwargs.iter().try_for_each(|kwargs| self.node(kwargs)).map_err(within(fields::KWARGS))?;
        self.emit(&[if kwargs.is_some() {
            NEWOBJ_EX
        } else if args.is_some() {
            REDUCE
        } else {
            NEWOBJ
        }]);
        let object = self.remember();
        match items {
            Some(Value::Dict(entries)) => self.entries(entries, |_| true),
            Some(items) => items_of(items).and_then(|items| self.items(items, APPENDS)),
            None => Ok(()),
        }
        .map_err(within(fields::ITEMS))?;

        let special_count = [args, kwargs, items, state].iter().flatten().count();
        match (state, all.len() > special_count) {
            (Some(_), true) => return Err(Error::invalid("an object has both attributes and a `__state__`")),
            (Some(state), false) => self.node(state).map_err(within(fields::STATE))?,
            (None, false) if special_count > 0 => return Ok(()),
            (None, _) => {
                self.emit(&[EMPTY_DICT]);
                self.entries(all, |name| !special.contains(&name))?;
                self.in_the_form_of_its_class(object)?;
            }
        }
        self.emit(&[BUILD]);
        Ok(())
    }

    /// Replaces the dict of attributes on the stack with the state that the object takes.
    ///
    /// Only Python knows whether the class has slots, and a frozen dataclass with them would take a dict's
    /// keys for its values, in silence.
    fn in_the_form_of_its_class(&mut self, object: u32) -> Result<()> {
        let attributes = self.remember();
        self.emit(&[POP]);
        // `getitem((if_not, if_so), hasattr(object, test))`, three deep.
        let choose = |pickler: &mut Self, test| {
            pickler.emit(&[TUPLE2]);
            pickler.global("builtins.hasattr")?;
            pickler.recall(object);
            pickler.text(test);
            pickler.emit(&[TUPLE2, REDUCE, TUPLE2, REDUCE]);
            Ok::<_, Error>(())
        };
        self.global("operator.getitem")?;
        self.global("operator.getitem")?;
        self.emit(&[NONE]);
        self.recall(attributes);
        self.emit(&[TUPLE2]);
        self.global("operator.getitem")?;
        self.recall(attributes);
        self.global("builtins.list")?;
        self.global("builtins.getattr")?;
        self.recall(attributes);
        self.text("values");
        self.emit(&[TUPLE2, REDUCE, EMPTY_TUPLE, REDUCE, TUPLE1, REDUCE]);
        choose(self, "__dataclass_fields__")?;
        choose(self, "__setstate__")?;
        self.recall(attributes);
        choose(self, "__dict__")
    }
}

fn items_of(node: &Value) -> Result<&[Value]> {
    node.as_items()
        .ok_or_else(|| Error::invalid(format_args!("expected a list or a tuple, found {}", node.summary())))
}
