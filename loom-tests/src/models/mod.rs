//! The models. Each is a race, followed by what must be true however it went.

mod claims;
mod moves;
mod reads;
