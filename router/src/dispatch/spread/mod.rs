//! Making a spread key behave as one key. `docs/spread-keys.md` explains the design.
//!
//! A command within one lane goes straight to that lane's shard. Any other command goes *through the head*: the router
//! reads the key's layout, and translates the command into commands on lanes. A write does that in a transaction, and a
//! read checks afterwards that the head has not changed.
//!
//! | module | its job |
//! |---|---|
//! | `hints`, `routing` | Guess which keys are spread, and send each command by that guess. |
//! | `translator`, `layouts` | Run commands through their keys' heads, and know what those heads say. |
//! | `retries` | Gives work a translator, with locks or without. |
//! | `reads`, `writes`, `fields`, `numbers`, `all_lanes`, `expressions` | What each command becomes. |
//! | `shares` | Has every shard evaluate its own lanes of a query. |
//! | `receipts` | Keeps a write's receipt with the head, where a retry finds it whatever the layout is by then. |
//! | `prefixes`, `chores` | Say which keys should be spread, and convert the others. |
//! | `dump` | Puts keys together for a backup. |

mod all_lanes;
mod chores;
mod dump;
mod expressions;
mod fields;
mod hints;
mod layouts;
mod numbers;
mod prefixes;
mod reads;
mod receipts;
mod retries;
mod routing;
mod shares;
mod translator;
mod writes;

pub use self::prefixes::Progress;
pub(super) use self::{
    dump::{SpreadDump, join_dumps},
    hints::Hints,
    layouts::Layouts,
    translator::Translator,
};
