//! States that a scenario is written to reach. If it does not, it proves nothing.

use rankwise_core::{endpoint::Purse, frame::Frame, letter::Envelope};

use super::{World, node::Transfer, scenario::STAMP};

pub type HardCase = (&'static str, fn(&World) -> bool);

pub const STAGED: HardCase = ("a letter is staged", |world| {
    world
        .living()
        .flat_map(|node| node.stashes.values())
        .any(|packet| matches!(packet.frame, Frame::Letter(_)))
});

pub const OVERTAKEN: HardCase = ("a letter's frame is overtaken", |world| {
    world.network.iter().any(|packet| match (&packet.frame, &world.nodes[packet.to]) {
        (Frame::Letter(envelope) | Frame::Announce(envelope), Some(node)) => {
            envelope.number < node.letters_heard[packet.from]
        }
        _ => false,
    })
});

pub const NO_POSTAGE: HardCase = ("a short letter is announced for lack of postage", |world| {
    frames(world).any(
        |frame| matches!(frame, Frame::Announce(Envelope { contents, .. }) if contents.bytes <= 1),
    )
});

pub const REFUND: HardCase = ("postage is on its way back", |world| {
    frames(world).any(|frame| matches!(frame.refund(), Some((Purse::Postage, 1..))))
});

pub const TWO_PAGES: HardCase = ("two pages are on their way", |world| {
    frames(world).filter(|frame| matches!(frame, Frame::Page { .. })).count() > 1
});

pub const CALL_WITHOUT_POSTAGE: HardCase = ("rank 0 is in a call and has no postage", |world| {
    let sender = world.nodes[0].as_ref();
    sender.is_some_and(|node| {
        !node.calls.is_empty() && node.endpoint.balance(1, Purse::Postage).0 < STAMP
    })
});

pub const FAILURE: HardCase =
    ("something fails", |world| world.living().any(|node| !node.failed_groups.is_empty()));

pub const HALF_A_PAGE: HardCase = ("a rank crashes while its page is landing", |world| {
    let mut transfers = world.living().flat_map(|node| node.under_way.iter());
    transfers.any(|transfer| matches!(transfer, Transfer::Page(_, from @ Some(_)) if *from == world.crashed()))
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
        !node.failed_groups.is_empty()
            && node.calls.keys().any(|call| !node.failed_groups.contains(&call.group))
    })
});

pub const STALL: HardCase = ("a stalled rank asks after its peer", |world| {
    frames(world).any(|frame| matches!(frame, Frame::RollCall { .. } | Frame::Probe { .. }))
});

fn frames(world: &World) -> impl Iterator<Item = &Frame> {
    world.network.iter().map(|packet| &packet.frame)
}
