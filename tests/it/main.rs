//! Tests of the real binary, over real sockets, on real stores. They are one program, to link once.

mod callbacks;
mod cli;
mod conflicts;
mod console;
mod delivery;
mod deployments;
mod examples;
mod faults;
mod format;
mod kinds;
mod polling;
mod presets;
mod requests;
mod storm;
mod support;
mod surfaces;
mod tasks;
