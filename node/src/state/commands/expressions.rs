//! Set algebra within one command, over operands that are all at hand.

use bitshard_bitmap::{Bitmap, CHUNKS, Program};
use bitshard_core::{
    Fault, IdSpace,
    command::{Expression, List},
    program::{MoreSlices, NumberOperands, Step},
    source::Operand,
};

use super::{LazyReply, Reader};
use crate::state::keyspace::RecordKey;

impl Reader<'_> {
    pub(super) fn count(&self, key: RecordKey, expression: &Expression) -> Result<LazyReply, Fault> {
        self.with_operands(key, expression, |program, operands| LazyReply::integers(program.count(operands, 0..CHUNKS)))
    }

    pub(super) fn list(&self, key: RecordKey, List { expression, goal }: &List) -> Result<LazyReply, Fault> {
        Ok(LazyReply::integers(self.evaluate(key, expression)?.ones_from(goal.from).take(goal.limit as usize)))
    }

    /// Returns the expression's first output.
    pub(super) fn evaluate(&self, key: RecordKey, expression: &Expression) -> Result<Bitmap, Fault> {
        self.with_operands(key, expression, |program, operands| match (&expression.program.steps()[..], operands) {
            // This is how a result that was computed beforehand is installed.
            ([Step::Operand(_)], [bitshard_bitmap::Operand::Bitmap(result)]) => (*result).clone(),
            _ => program.evaluate(operands),
        })
    }

    /// Returns the dictionaries that any of the expression's operands remembers.
    pub(super) fn ids_of_operands(&self, key: RecordKey, expression: &Expression) -> Result<IdSpace, Fault> {
        let mut all = IdSpace::RAW;
        for operand in &expression.operands {
            let ids = match operand {
                Operand::Key(name) => self.ids(RecordKey { name, ..key }),
                Operand::Result(source) => self.source(source)?.ids().clone(),
            };
            ids.dictionaries().iter().for_each(|dictionary| all.add(dictionary));
        }
        Ok(all)
    }

    /// `key` is the command's own key, which gives the operands' database and slot.
    fn with_operands<T>(
        &self,
        key: RecordKey,
        expression: &Expression,
        work: impl FnOnce(&Program, &[bitshard_bitmap::Operand]) -> T,
    ) -> Result<T, Fault> {
        let mut values = vec![Bitmap::new(); expression.operands.len()];
        let (mut kinds, mut numbers) = (Vec::new(), NumberOperands::new());
        for (index, operand) in expression.operands.iter().enumerate() {
            let (bits, kind) = match operand {
                Operand::Key(name) => {
                    let key = RecordKey { name, ..key };
                    let (first, more) = self.operand(key)?;
                    let more = more.map(|(scale, more)| MoreSlices::append(&mut values, scale, more.iter().cloned()));
                    numbers.extend(more.map(|more| (index as u32, more)));
                    (first.clone(), self.record(key).map(|record| record.value.kind()))
                }
                Operand::Result(source) => (self.source(source)?.bitmap()?.clone(), None),
            };
            values[index] = bits;
            kinds.push(kind);
        }
        let program = expression.program.compile(&numbers)?;
        if expression.program.misread_operand(|operand| kinds[operand as usize]).is_some() {
            return Err(Fault::WrongType);
        }
        Ok(work(&program, &values.iter().map(bitshard_bitmap::Operand::Bitmap).collect::<Vec<_>>()))
    }
}
