//! States that a scenario is written to reach. If it does not, it proves nothing.

use rankwise_check::cluster::Pending;
use rankwise_core::{
    proto::Transfer,
    types::{Envelope, Pool},
    wire::Frame,
};

use super::{World, scenario::MESSAGE_COST};

pub type HardCase = (&'static str, fn(&World) -> bool);

pub const STAGED: HardCase = ("a message is staged", |world| {
    world
        .living()
        .flat_map(|node| node.staging.values())
        .any(|packet| matches!(packet.frame, Frame::Tagged(_)))
});

pub const OVERTAKEN: HardCase = ("a message's frame is overtaken", |world| {
    world.network.iter().any(|packet| match (&packet.frame, &world.nodes[packet.to]) {
        (Frame::Tagged(envelope) | Frame::Announce(envelope), Some(node)) => {
            envelope.number < node.messages_heard[packet.from]
        }
        _ => false,
    })
});

pub const NO_CREDIT: HardCase = ("a short message is announced for lack of credit", |world| {
    frames(world).any(
        |frame| matches!(frame, Frame::Announce(Envelope { contents, .. }) if contents.bytes <= 1),
    )
});

pub const REFUND: HardCase = ("credit is on its way back", |world| {
    frames(world).any(|frame| matches!(frame.refund(), Some((Pool::Tagged, 1..))))
});

pub const TWO_FRAGMENTS: HardCase = ("two fragments are on their way", |world| {
    frames(world).filter(|frame| matches!(frame, Frame::Fragment { .. })).count() > 1
});

pub const CALL_WITHOUT_CREDIT: HardCase = ("rank 0 is in a call and has no credit", |world| {
    let sender = world.nodes[0].as_ref();
    sender.is_some_and(|node| {
        node.calls().next().is_some() && node.endpoint.balance(1, Pool::Tagged).0 < MESSAGE_COST
    })
});

pub const FAILURE: HardCase =
    ("something fails", |world| world.living().any(|node| !node.memory.failed_groups.is_empty()));

pub const HALF_A_FRAGMENT: HardCase = ("a rank crashes while its fragment is landing", |world| {
    let mut pending = world.living().flat_map(|node| node.pending.iter());
    pending.any(|work| matches!(work, Pending::Write(Transfer::Fragment(_), _, from @ Some(_)) if *from == world.crashed()))
});

pub const TWO_GROUPS: HardCase = ("frames of two groups are on one link", |world| {
    let named = || {
        world
            .network
            .iter()
            .filter_map(|packet| Some(((packet.from, packet.to), packet.frame.group()?)))
    };
    named().any(|(link, group)| named().any(|other| other.0 == link && other.1 != group))
});

pub const FAILURE_BESIDE_WORK: HardCase = ("one group fails while another's call runs", |world| {
    world.living().any(|node| {
        let failed = &node.memory.failed_groups;
        !failed.is_empty() && node.calls().any(|group| !failed.contains(&group))
    })
});

pub const FAST_PATH: HardCase = ("every rank has taken the fast path", |world| {
    world.nodes.iter().all(|node| node.as_ref().is_some_and(|node| node.memory.has_taken_fast_path))
});

pub const UNPOSTED: HardCase = ("a receive has ended unposted, and another still is", |world| {
    world.living().any(|node| node.memory.has_spared_a_post && node.endpoint.unposted_count() > 0)
});

pub const STALL: HardCase = ("a stalled rank asks after its peer", |world| {
    frames(world).any(|frame| matches!(frame, Frame::Ping { .. } | Frame::Probe { .. }))
});

fn frames(world: &World) -> impl Iterator<Item = &Frame> {
    world.network.iter().map(|packet| &packet.frame)
}
