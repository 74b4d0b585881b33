//! Tuples, sets, records and callables, as the objects that they stand for.

use treepack_codec::{Callable, Dict, Error, Record, Result, Tuple, Value};
use treepack_core::path::Segment;

use super::Pickler;
use super::keys::Distinct;
use crate::opcodes::*;
use crate::{
    DICT_CLASS, OBJECT_HINT, ORDERED_DICT_CLASS, PARENT_HINT, STATE_HINT, TENSOR_CLASS, VIEW_HINT, fields,
    unsupported,
};

impl Pickler {
    pub(super) fn tuple(&mut self, tuple: &Tuple) -> Result<()> {
        match (tuple.class(), tuple.hint(), tuple.items()) {
            (Some(class), Some(VIEW_HINT), [Value::Array(array)]) => return self.numpy_array(class, array),
            (Some(class), Some(VIEW_HINT), [Value::Objects(objects)]) => return self.objects(class, objects),
            (Some(class), Some(STATE_HINT), state) => {
                self.global(class)?;
                self.emit(&[EMPTY_TUPLE, NEWOBJ]);
                return self.list(state).map(|()| self.emit(&[BUILD]));
            }
            (Some(class), _, args) => return self.call(class, args),
            (None, ..) => {}
        }
        let opcode = match tuple.hint() {
            Some("set") => ADDITEMS,
            Some("frozenset") => FROZENSET,
            _ => return self.items(tuple.items(), TUPLE),
        };
        let mut items = Distinct::default();
        (0..).zip(tuple.items()).try_for_each(|(index, item)| {
            items.add(item).map_err(|error| error.within(Segment::Index(index)))
        })?;
        if opcode == ADDITEMS && self.is_for_torch() {
            self.global("builtins.set")?;
            return self.list(tuple.items()).map(|()| self.emit(&[TUPLE1, REDUCE]));
        } else if opcode == ADDITEMS {
            self.emit(&[EMPTY_SET]);
        }
        self.items(tuple.items(), opcode)
    }

    pub(super) fn call(&mut self, function: &str, args: &[Value]) -> Result<()> {
        self.global(function)?;
        self.items(args, TUPLE).map(|()| self.emit(&[REDUCE]))
    }

    /// One with a state is what its name makes of that state.
    pub(super) fn callable(&mut self, callable: &Callable) -> Result<()> {
        match callable.state() {
            _ if callable.hint() == Some(PARENT_HINT) => {
                Err(unsupported("a reference to a parent cannot be written to a pickle; use another format"))
            }
            Value::Null => self.global(callable.name()),
            state => self.call(callable.name(), std::slice::from_ref(state)),
        }
    }

    pub(super) fn record(&mut self, record: &Record, attributes: Option<&Dict>) -> Result<()> {
        let (class, fields) = (record.class(), record.fields());
        let is_of_tensors =
            class == "torch._C.Generator" || (class == TENSOR_CLASS && record.hint() != Some(OBJECT_HINT));
        if is_of_tensors && self.is_for_torch() {
            return self.made_of_tensors(record, attributes);
        } else if is_of_tensors {
            return Err(unsupported(format_args!(
                "torch could not rebuild this {class} from a pickle's NumPy arrays; use another format"
            )));
        }
        if record.hint() == Some(OBJECT_HINT) {
            return self.object(class, fields);
        }
        if class == ORDERED_DICT_CLASS {
            self.global(class)?;
            self.emit(&[EMPTY_TUPLE, REDUCE]);
            self.entries(fields, |_| true)?;
            return attributes
                .map_or(Ok(()), |attributes| self.dict(attributes).map(|()| self.emit(&[BUILD])));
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
        let within = |name| move |error: Error| error.within(Segment::Key(name));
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
            Some(Value::Tuple(dict)) if dict.class() == Some(DICT_CLASS) => self.pairs(dict),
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

    /// Sets the entries of a dict that is a list of pairs.
    fn pairs(&mut self, dict: &Tuple) -> Result<()> {
        for pairs in dict.items() {
            items_of(pairs)?.iter().try_for_each(|pair| self.items(items_of(pair)?, SETITEMS))?;
        }
        Ok(())
    }

    /// Replaces the dict of attributes on the stack with the state that the object's class takes.
    ///
    /// Only Python knows whether the class has slots, and a frozen dataclass with them would take a dict's
    /// keys for its values, in silence. The object itself is not asked, since it is not whole yet.
    fn in_the_form_of_its_class(&mut self, object: u32) -> Result<()> {
        use Expression::{Call, Memo, Nothing, Pair, Text};
        let (attributes, class) = (Memo(self.remember()), Call("builtins.type", &[Memo(object)]));
        self.emit(&[POP]);
        let has_slots = Call("builtins.bool", &[Call("copyreg._slotnames", &[class])]);
        let has_setter = Call("builtins.hasattr", &[class, Text("__setstate__")]);
        let setter = Call("builtins.getattr", &[class, Text("__setstate__"), Nothing]);
        let setters_module = Call("builtins.getattr", &[setter, Text("__module__"), Nothing]);
        let takes_values = Call("operator.eq", &[setters_module, Text("dataclasses")]);
        let values = Call("builtins.list", &[Call("builtins.dict.values", &[attributes])]);
        // Each is `(if_not, if_so)[test]`.
        let for_setter = Call("operator.getitem", &[Pair(&[attributes, values]), takes_values]);
        let for_slots =
            Call("operator.getitem", &[Pair(&[Pair(&[Nothing, attributes]), for_setter]), has_setter]);
        self.expression(Call("operator.getitem", &[Pair(&[attributes, for_slots]), has_slots]))
    }

    fn expression(&mut self, expression: Expression<'_>) -> Result<()> {
        match expression {
            Expression::Nothing => self.emit(&[NONE]),
            Expression::Text(text) => self.text(text),
            Expression::Memo(memo) => self.recall(memo),
            Expression::Pair(pair) => {
                pair.iter().try_for_each(|&item| self.expression(item))?;
                self.emit(&[TUPLE2]);
            }
            Expression::Call(function, args) => {
                self.global(function)?;
                self.emit(&[MARK]);
                args.iter().try_for_each(|&arg| self.expression(arg))?;
                self.emit(&[TUPLE, REDUCE]);
            }
        }
        Ok(())
    }
}

/// What Python works out as it loads.
#[derive(Clone, Copy)]
enum Expression<'a> {
    Nothing,
    Text(&'a str),
    Memo(u32),
    Pair(&'a [Expression<'a>; 2]),
    Call(&'a str, &'a [Expression<'a>]),
}

fn items_of(node: &Value) -> Result<&[Value]> {
    node.as_items()
        .ok_or_else(|| Error::invalid(format_args!("expected a list or a tuple, found {}", node.summary())))
}
