//! What the command line and the console share: the reports, their tables and charts, and the demo.
//!
//! A report is a [`Question`], parsed from a command line. Its answer is a [`Findings`], which is ready for every output
//! format. Keys, names and expressions come from users, so each format escapes them itself: they are never read as markup,
//! formulas or terminal commands. Nothing here prints or touches a file.
//!
//! This crate is a part of the `bitshard` program. Its Rust items are not an API.
#![doc(hidden)]

pub mod chart;
pub mod demo;
pub mod figures;
pub mod members;
pub mod question;
pub mod sheet;
pub mod table;

mod findings;
mod id_spaces;
mod mistakes;

pub use self::{
    findings::{Findings, mixed_warning},
    id_spaces::id_spaces,
    mistakes::Mistakes,
    question::Question,
};
