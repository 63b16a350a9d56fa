//! What operators read in the journal, run again from it, and erase from it.

pub mod callbacks;
pub mod find;
pub mod histories;
pub mod search;
