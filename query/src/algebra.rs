//! Turns a syntax tree into steps, none of which is a complement.
//!
//! A bitmap's NOT stops at its last byte, so `a AND (NOT b)` would lose every member of `a` beyond `b`'s length. Here
//! a complement is a flag that travels up the tree, until an intersection turns it into a difference. An expression
//! that still has the flag at its root holds every offset that is in no key at all, and so has no end.
//!
//! Nested uses of one operator become one wide step, whose operands the shards that hold them can combine.

use std::ops::Not;

use bitshard_core::{
    Error,
    program::{Operator, Selection},
};

use super::{
    Builder, StepId, day_range,
    syntax::{self, Expression, Function, Item},
};

/// The members of a step, or everything else.
#[derive(Clone, Copy, Debug)]
pub struct Set {
    step: StepId,
    complemented: bool,
}

impl Set {
    pub fn parse(builder: &mut Builder, text: &[u8]) -> Result<Self, Error> {
        Lowering { builder, text }.expression(syntax::parse(text)?)
    }

    /// The step that gives exactly this set.
    pub fn bounded(self) -> Result<StepId, Error> {
        if self.complemented {
            let hint = "intersect it with something, as in everyone & ~banned";
            return Err(Error::invalid(format!("the expression is an unbounded complement: {hint}")));
        }
        Ok(self.step)
    }

    /// The members of `step` that are in this set.
    pub fn restrict(self, builder: &mut Builder, step: StepId) -> Result<StepId, Error> {
        if self.complemented { builder.difference(step, self.step) } else { builder.and([step, self.step]) }
    }
}

impl From<StepId> for Set {
    fn from(step: StepId) -> Self {
        Self { step, complemented: false }
    }
}

impl Not for Set {
    type Output = Self;

    fn not(self) -> Self {
        Self { step: self.step, complemented: !self.complemented }
    }
}

struct Lowering<'a> {
    builder: &'a mut Builder,
    text: &'a [u8],
}

impl Lowering<'_> {
    fn expression(&mut self, expression: Expression) -> Result<Set, Error> {
        match expression {
            Expression::Key(key) => self.builder.key(key).map(Set::from),
            Expression::Within(key, bounds) => self.builder.numbers(key, Selection::Within(*bounds)).map(Set::from),
            Expression::Outside(key, bounds) => {
                let holders = self.builder.numbers(key.clone(), Selection::HOLDERS)?;
                let inside = self.builder.numbers(key, Selection::Within(*bounds))?;
                self.builder.difference(holders, inside).map(Set::from)
            }
            Expression::Not(inner) => self.expression(*inner).map(Set::not),
            Expression::Apply(function, items) => {
                let sets = self.items(items)?;
                self.apply(function, &sets)
            }
        }
    }

    fn items(&mut self, items: Vec<Item>) -> Result<Vec<Set>, Error> {
        let mut sets = Vec::new();
        for item in items {
            match item {
                Item::Expression(expression) => sets.push(self.expression(expression)?),
                Item::Days { pattern, from, to, place } => {
                    let keys = day_range(from, to).and_then(|days| self.builder.days(&pattern, &days));
                    let keys = keys.map_err(|error| place.error(self.text, &error.to_string()))?;
                    sets.extend(keys.into_iter().map(Set::from));
                }
                Item::Keys { glob, place } => {
                    let keys = self.builder.keys(&glob).map_err(|error| place.error(self.text, &error.to_string()))?;
                    sets.extend(keys.into_iter().map(Set::from));
                }
            }
        }
        Ok(sets)
    }

    fn apply(&mut self, function: Function, sets: &[Set]) -> Result<Set, Error> {
        let complements = sets.iter().filter(|set| set.complemented).count();
        match function {
            Function::All => self.intersection(sets.iter().copied()),
            Function::Any | Function::AtLeast(1) => self.intersection(sets.iter().map(|&set| !set)).map(Set::not),
            Function::Odd => {
                let step = self.wide(Operator::Xor, sets.iter().map(|set| set.step))?;
                Ok(Set { step, complemented: complements % 2 == 1 })
            }
            Function::One => self.tally(Operator::One, sets, complements == 1),
            Function::AtLeast(count) if count as usize == sets.len() => self.intersection(sets.iter().copied()),
            Function::AtLeast(count) => {
                // Any larger threshold selects nobody too, and would only make the evaluator count further.
                let count = count.min(sets.len() as u32 + 1);
                self.tally(Operator::AtLeast(count), sets, complements >= count as usize)
            }
        }
    }

    /// `a & b & ~c & ~d` is `(a & b)` less `(c | d)`. With nothing to take from, it is `~(c | d)`.
    fn intersection(&mut self, sets: impl Iterator<Item = Set>) -> Result<Set, Error> {
        let (mut kept, mut removed) = (Vec::new(), Vec::new());
        for set in sets {
            if set.complemented {
                removed.push(set.step);
            } else if let Some(&[from, less]) = self.builder.inputs(set.step, Operator::AndNot) {
                kept.push(from);
                removed.push(less);
            } else {
                kept.push(set.step);
            }
        }
        if removed.is_empty() {
            return self.wide(Operator::And, kept).map(Set::from);
        }
        let removed = self.wide(Operator::Or, removed)?;
        if kept.is_empty() {
            return Ok(!Set::from(removed));
        }
        let kept = self.wide(Operator::And, kept)?;
        self.builder.difference(kept, removed).map(Set::from)
    }

    /// An operator that counts its inputs. Inside the union of their steps, a complement is a difference from that
    /// union. Outside it just the complements are set, so the answer there is a constant: `holds_outside`.
    fn tally(&mut self, operator: Operator, sets: &[Set], holds_outside: bool) -> Result<Set, Error> {
        let steps: Vec<_> = sets.iter().map(|set| set.step).collect();
        if sets.iter().all(|set| !set.complemented) {
            return self.builder.step(operator, steps).map(Set::from);
        }
        let universe = self.builder.or(steps)?;
        let bound = |set: &Set| if set.complemented { set.restrict(self.builder, universe) } else { Ok(set.step) };
        let inputs = sets.iter().map(bound).collect::<Result<_, _>>()?;
        let inside = self.builder.step(operator, inputs)?;
        Ok(if holds_outside { !Set::from(self.builder.difference(universe, inside)?) } else { inside.into() })
    }

    /// One step for an associative operator, which takes over the inputs of any input that applies it too.
    fn wide(&mut self, operator: Operator, steps: impl IntoIterator<Item = StepId>) -> Result<StepId, Error> {
        let mut inputs = Vec::new();
        for step in steps {
            inputs.extend_from_slice(self.builder.inputs(step, operator).unwrap_or(&[step]));
        }
        self.builder.step(operator, inputs)
    }
}
