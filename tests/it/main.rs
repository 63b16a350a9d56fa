//! Tests of the real binary, over real sockets, on real stores. They are one program, to link once.

mod callbacks;
mod conflicts;
mod delivery;
mod deployments;
mod faults;
mod polling;
mod requests;
mod support;
mod tasks;
