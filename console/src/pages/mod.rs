//! One module for each page.

pub mod cluster;
pub mod key;
pub mod keys;
pub mod query;
pub mod reports;
pub mod sign_in;
pub mod start;
pub mod suggestions;
pub mod user;
