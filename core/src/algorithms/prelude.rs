//! What nearly every planner needs.

pub(super) use super::{
    Algorithm, Cost, Order,
    core_group::{CoreGroup, Halving},
    cost::{lg, others_share},
};
pub(super) use crate::{
    Collective, Rank,
    schedule::{Blocks, Group, PlanBuilder, Side},
};
