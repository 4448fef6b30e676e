//! What must hold in every state of an agreement, and what must come up in some.

use rankwise_check::search::Property;
use rankwise_core::{types::GroupId, wire::Decision};

use super::{Faults, Seat, World, member::DISSENTER};

pub const AGREEMENT: &str = "all living ranks that succeed have the same decision";
pub const MAJORITY: &str = "a rank that may be alive is dropped only by a majority";
const FENCE: &str = "no rank succeeds that a living rank has dropped";
const FLAG: &str = "the flag is not set if a member's is not";
const ONE_END: &str = "a rank's agreement ends once";
const SURVIVAL: &str = "every survivor succeeds, and is a member";

fn decisions(world: &World) -> impl Iterator<Item = &Decision> {
    world.alive().filter_map(|(_, member)| member.decision())
}

fn is_dropped(world: &World, rank: usize) -> bool {
    decisions(world).any(|decision| !decision.keeps(rank))
}

pub fn promises(has_alarms: bool) -> Vec<Property<'static, World>> {
    let membership = if has_alarms {
        Property::new(MAJORITY, |world: &World| {
            world.alive().filter(|&(rank, _)| is_dropped(world, rank)).all(|(rank, _)| {
                let backers = world.would_drop.iter().filter(|&&ranks| ranks & 1 << rank != 0);
                2 * backers.count() > world.seats.len()
            })
        })
    } else {
        Property::new(SURVIVAL, |world: &World| {
            world.alive().all(|(rank, member)| {
                !is_dropped(world, rank) && member.has_ended() == member.decision().is_some()
            })
        })
    };
    vec![
        Property::new(AGREEMENT, |world: &World| {
            decisions(world).zip(decisions(world).skip(1)).all(|(one, next)| one == next)
        }),
        membership,
        Property::new(FENCE, |world: &World| {
            world
                .alive()
                .all(|(rank, member)| member.decision().is_none() || !is_dropped(world, rank))
        }),
        Property::new(FLAG, |world: &World| {
            decisions(world).all(|decision| !(decision.flags == 1 && decision.keeps(DISSENTER)))
        }),
        Property::new(ONE_END, |world: &World| {
            world.alive().all(|(_, member)| member.ends.len() <= 1)
        }),
    ]
}

pub fn hard_cases(faults: Faults) -> Vec<Property<'static, World>> {
    let mut cases = vec![Property::new("a later leader's proposal is decided", |world: &World| {
        decisions(world).any(|decision| decision.name != GroupId::proposed_by(0, 1))
    })];
    if faults.crashes > 0 {
        let most = usize::from(faults.crashes);
        cases.push(Property::new("all who may crash are dropped", move |world: &World| {
            decisions(world).any(|decision| decision.lost.len() >= most)
        }));
        cases.push(Property::new("a rank decides and exits before another", |world: &World| {
            matches!(world.seats[..2], [Seat::Crashed, Seat::Exited]) && world.running().count() > 0
        }));
    }
    if faults.outages + faults.early_alarms > 0 {
        cases.push(Property::new("a living rank is dropped, and fails", |world: &World| {
            world.awake().any(|(rank, member)| member.has_ended() && is_dropped(world, rank))
        }));
    }
    cases
}
