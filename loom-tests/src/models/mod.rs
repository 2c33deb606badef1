//! The models. Each is a race, followed by what must be true however it went.

mod barrier;
mod claims;
mod handoff;
mod moves;
mod reads;
