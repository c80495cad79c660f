//! Names what a call does at its service, and says how much harm that can do.

pub mod general;
