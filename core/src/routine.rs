//! A request that chooses its own steps, each from the outcome of the one before. A script is one.
//!
//! The dispatcher runs all the steps in one transaction. It may give that up and begin again, so a routine must have no
//! effect but its steps.

use std::{fmt, pin::Pin, sync::Arc};

use crate::{
    Error,
    request::{Outcome, Request},
};

pub trait Routine: fmt::Debug + Send + Sync {
    fn begin(self: Arc<Self>) -> Box<dyn Steps>;
}

/// One attempt at a routine.
pub trait Steps: Send {
    /// Takes the outcome of the last step, if there was one. An error fails the whole transaction.
    fn next(&mut self, last: Option<Outcome>) -> NextStep<'_>;
}

/// Gives `None` after the last step.
pub type NextStep<'a> = Pin<Box<dyn Future<Output = Result<Option<Request>, Error>> + Send + 'a>>;
