//! Checks the crate's public behaviour against a plain byte vector, the roaring crate and Redis's recorded answers.

mod commands;
mod lanes;
mod limits;
mod model;
mod numbers;
mod pieces;
mod programs;
mod stored;
mod strategies;
