//! Estimating how long commands will keep the state machine busy, before they run.
//!
//! Work is counted in bytes read from memory, of which a core does several million in a millisecond. An estimate only
//! decides how commands are scheduled, never what they do, so replicas need not agree on it.

use bitshard_core::command::{Command, Work};

use super::{State, commands::other_keys_of, keyspace::RecordKey, value::Value};

/// About the most work that a leader puts into one log entry, unless one command or transaction has more. Other clients'
/// writes wait for that long.
pub const ENTRY_WORK: u64 = 64 << 20;
/// What one offset, name or field of a list counts for.
const ITEM_WORK: u64 = 256;
/// The least that a command over whole values counts for. It bounds the harm of a value that was underestimated.
const LEAST_VALUES_WORK: u64 = ENTRY_WORK / 256;

/// Adds up the work of commands that will run one after the other.
pub struct WorkMeter<'a> {
    state: &'a State,
    total: u64,
    /// The largest value that an earlier command may have copied or computed. Any later command may find it in any key.
    largest_made: u64,
}

impl<'a> WorkMeter<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, total: 0, largest_made: 0 }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn is_entry_full(&self) -> bool {
        self.total >= ENTRY_WORK
    }

    pub fn add(&mut self, command: &Command) {
        let work = match command.op.effects().cost.work {
            Work::Light => 0,
            Work::Items(items) => items.saturating_mul(ITEM_WORK),
            Work::Values { passes } => {
                let largest = self.size_of_key((&command.key).into()).max(self.largest_input(command));
                passes.saturating_mul(largest.max(self.largest_made)).max(LEAST_VALUES_WORK)
            }
        };
        self.total = self.total.saturating_add(work);
        self.largest_made = self.largest_made.max(self.largest_input(command));
    }

    /// Adds a batch's commands until the entry is full, and returns how many it took: at least one, if there is one.
    ///
    /// It stops only after a heavy command. So it never splits the light commands that make up one request, such as a DEL
    /// of several keys.
    pub fn add_until_full(&mut self, commands: &[Command]) -> usize {
        let fills = |command: &Command| {
            self.add(command);
            self.is_entry_full() && command.is_heavy()
        };
        commands.iter().position(fills).map_or(commands.len(), |last| last + 1)
    }

    /// Returns the size of the largest value that the command takes from another key or from a stage.
    fn largest_input(&self, command: &Command) -> u64 {
        let keys = other_keys_of(command).map(|key| self.size_of_key(key));
        let staged = command.staged_values().filter_map(|staged| self.state.stages.value(staged)).map(size);
        keys.chain(staged).max().unwrap_or(0)
    }

    fn size_of_key(&self, key: RecordKey) -> u64 {
        self.state.keys.get(key).map_or(0, |record| size(&record.value))
    }
}

/// A sparse value's length counts a little too, since a complement or a digest visits the chunks that it lacks.
fn size(value: &Value) -> u64 {
    value.slices().iter().map(|bits| bits.size_bytes() as u64 + bits.len() / 64).sum()
}
