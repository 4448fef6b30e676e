//! Schedules: what one rank sends, receives and reduces in a collective.
//!
//! A planner describes its rank's part to a [`PlanBuilder`] in terms of [`Blocks`]. The builder
//! decides where each block lives, derives the order between steps, and yields a [`Plan`].

mod blocks;
mod builder;
mod hazards;
mod hosts;
mod particulars;
mod plan;
mod role;
mod step;
mod steps;

pub use self::{
    blocks::Blocks,
    builder::PlanBuilder,
    hosts::Hosts,
    plan::Plan,
    role::{Form, Role},
    step::{Effect, Space, Span, Step},
    steps::{Direction, Steps},
};
