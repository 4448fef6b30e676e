//! The stream between two ranks stays whole, wherever its links are reset and whoever notices first.
//!
//! Each rank has the real `Resumption`, and writes frames as a `Stream` does: a head that is copied, perhaps a payload
//! that is borrowed, and acknowledgements. Links keep their bytes in order. Every byte of a frame is read by a
//! move of its own, and a rank writes at once, but may stop in mid-payload. An opening that is cut short is no different from none.

use std::collections::VecDeque;

use rankwise_check::search::{Defect, Model, Property, Shared};
use rankwise_core::proto::{LinkCursor, Pending, Resumption};

use crate::{
    claims::{prove, refute},
    job::scenario::require,
};

const EXACTLY_ONCE: &str = "every byte is taken exactly once, and in order";
const BUFFERS: &str = "a payload is read only until it is released";
const OPENING_BYTES: usize = 16;
/// A byte from here on is an acknowledgement of the rest of its value.
const ACK: u8 = 128;
/// Bytes below that differ from each other. These two are the borrowed payload.
const PAYLOAD: [u8; 2] = [10, 11];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Bug {
    ReleasesOnceWritten,
    KeepsNoCopy,
    ForgetsWhatItHasReceived,
    WritesOnAnyNewLink,
    AcknowledgesTooMuch,
}

#[derive(Clone, Hash)]
struct Rank {
    resumption: Resumption<()>,
    /// Each a head, and whether the payload follows.
    outbox: VecDeque<(u8, bool)>,
    /// How much of the first has been written.
    written: usize,
    link: Option<usize>,
    /// In mid-payload.
    is_stopped: bool,
    is_lent: bool,
    taken: Vec<u8>,
}

#[derive(Clone, Default, Hash)]
struct Link {
    dialler: usize,
    serial: u64,
    is_reset: bool,
    /// By rank: its place in reading, from dialling or accepting until it has closed its end.
    cursors: [Option<LinkCursor>; 2],
    is_accepted: bool,
    /// By reader.
    bytes: [VecDeque<u8>; 2],
}

#[derive(Clone, Hash)]
struct World {
    ranks: [Shared<Rank>; 2],
    links: Vec<Link>,
    resets: u8,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Move {
    Dial(usize),
    Accept(usize),
    Write(usize),
    Read {
        rank: usize,
        link: usize,
    },
    /// It dials again at once.
    NoticeEnd(usize),
    Reset(usize),
}

struct Pair {
    frames: [Vec<(u8, bool)>; 2],
    most_resets: u8,
    bug: Option<Bug>,
}

fn bytes_of((head, has_payload): (u8, bool)) -> Vec<u8> {
    [head].into_iter().chain(PAYLOAD.into_iter().filter(|_| has_payload)).collect()
}

impl Rank {
    fn move_to(&mut self, link: usize, bug: Option<Bug>) {
        (self.link, self.written, self.is_stopped) = (Some(link), 0, false);
        self.advance(self.resumption.bytes_ahead() as usize, bug);
    }

    fn advance(&mut self, bytes: usize, bug: Option<Bug>) {
        self.written += bytes;
        while let Some(frame) =
            self.outbox.pop_front_if(|frame| bytes_of(*frame).len() <= self.written)
        {
            self.written -= bytes_of(frame).len();
            self.resumption.keep(&[if bug == Some(Bug::KeepsNoCopy) && frame.0 < ACK {
                0
            } else {
                frame.0
            }]);
            if frame.1 {
                self.resumption.keep_borrowed((), PAYLOAD.len());
                self.is_lent &= bug != Some(Bug::ReleasesOnceWritten);
            }
        }
        self.release();
    }

    fn has_bytes(&self) -> bool {
        self.resumption.has_pending() || !self.outbox.is_empty()
    }

    fn release(&mut self) {
        while self.resumption.poll_released().is_some() {
            self.is_lent = false;
        }
    }

    fn write(&mut self, bug: Option<Bug>) -> Result<Vec<u8>, &'static str> {
        let is_lent = self.is_lent;
        let again = match self.resumption.pending() {
            Some(Pending::Bytes(opening)) if opening.len() >= OPENING_BYTES => opening.into(),
            Some(Pending::Bytes(bytes)) => vec![bytes[0]],
            Some(Pending::Payload((), offset)) => {
                require(is_lent, BUFFERS).map(|()| vec![PAYLOAD[offset]])?
            }
            None => {
                let byte = bytes_of(self.outbox[0])[self.written];
                self.advance(1, bug);
                return Ok(vec![byte]);
            }
        };
        self.resumption.advance(again.len());
        self.release();
        Ok(again)
    }

    fn read(
        &mut self,
        cursor: &mut LinkCursor,
        bytes: &[u8],
        bug: Option<Bug>,
    ) -> Result<(), &'static str> {
        let is_opening = !cursor.is_open();
        let new = self.resumption.receive(cursor, bytes).map_err(|_| EXACTLY_ONCE)?;
        for &byte in
            if bug == Some(Bug::ForgetsWhatItHasReceived) && !is_opening { bytes } else { new }
        {
            match byte.checked_sub(ACK) {
                Some(received) => self.resumption.handle_ack(received.into()),
                None => self.taken.push(byte),
            }
            let ack = self.resumption.poll_ack(byte == PAYLOAD[1], false);
            let excess = u8::from(bug == Some(Bug::AcknowledgesTooMuch));
            self.outbox.extend(ack.map(|received| (ACK + received as u8 + excess, false)));
        }
        self.release();
        Ok(())
    }
}

impl Link {
    fn has_ended_for(&self, rank: usize) -> bool {
        let is_closed = self.is_accepted && self.cursors[1 - rank].is_none();
        self.bytes[rank].is_empty() && (self.is_reset || is_closed)
    }
}

impl Pair {
    fn due(&self, rank: usize) -> Vec<u8> {
        self.frames[1 - rank].iter().copied().flat_map(bytes_of).collect()
    }
}

impl Model for Pair {
    type State = World;
    type Move = Move;

    fn initial(&self) -> World {
        let rank = |rank: usize| {
            let (outbox, is_lent) =
                (self.frames[rank].clone().into(), self.frames[rank].iter().any(|it| it.1));
            let resumption = Resumption::new(rank == 0);
            Shared::new(Rank {
                resumption,
                outbox,
                written: 0,
                link: None,
                is_stopped: false,
                is_lent,
                taken: Vec::new(),
            })
        };
        World { ranks: [0, 1].map(rank), links: Vec::new(), resets: 0 }
    }

    fn moves(&self, world: &World) -> Vec<Move> {
        let mut moves = Vec::new();
        for (rank, own) in world.ranks.iter().enumerate() {
            moves.extend(
                own.link.map_or(Some(Move::Dial(rank)), |_| {
                    own.is_stopped.then_some(Move::Write(rank))
                }),
            );
        }
        for (link, own) in world.links.iter().enumerate() {
            moves.extend((!own.is_accepted).then_some(Move::Accept(link)));
            for rank in (0..2).filter(|&rank| own.cursors[rank].is_some()) {
                let is_current = world.ranks[rank].link == Some(link);
                moves.extend((!own.bytes[rank].is_empty()).then_some(Move::Read { rank, link }));
                moves.extend(
                    (is_current && own.has_ended_for(rank)).then_some(Move::NoticeEnd(rank)),
                );
            }
            let is_used = world.ranks.iter().any(|rank| rank.link == Some(link));
            moves.extend(
                (is_used && !own.is_reset && world.resets < self.most_resets)
                    .then_some(Move::Reset(link)),
            );
        }
        moves
    }

    fn next(&self, world: &World, step: &Move) -> Result<World, &'static str> {
        let (mut links, mut resets) = (world.links.clone(), world.resets);
        let mut own = world.ranks.each_ref().map(|rank| Rank::clone(rank));
        let mut dialler = None;
        match *step {
            Move::Dial(rank) | Move::NoticeEnd(rank) => dialler = Some(rank),
            Move::Accept(link) => {
                let (rank, serial) = (1 - links[link].dialler, links[link].serial);
                (links[link].is_accepted, links[link].cursors[rank]) =
                    (true, Some(LinkCursor::default()));
                if own[rank].resumption.accept(serial) {
                    own[rank].move_to(link, self.bug);
                    for old in links.iter_mut().filter(|old| old.serial < serial) {
                        old.cursors[rank] = None;
                    }
                } else if self.bug == Some(Bug::WritesOnAnyNewLink) {
                    own[rank].link = Some(link);
                }
            }
            Move::Write(rank) => own[rank].is_stopped = false,
            Move::Read { rank, link } => {
                let Link { cursors, bytes, .. } = &mut links[link];
                let cursor = cursors[rank].as_mut().expect("it is open");
                let count = if cursor.is_open() { 1 } else { OPENING_BYTES.min(bytes[rank].len()) };
                own[rank].read(cursor, &Vec::from_iter(bytes[rank].drain(..count)), self.bug)?;
                require(self.due(rank).starts_with(&own[rank].taken), EXACTLY_ONCE)?;
            }
            Move::Reset(link) => {
                (links[link].is_reset, links[link].bytes, resets) =
                    (true, Default::default(), resets + 1)
            }
        }
        if let Some(rank) = dialler {
            let mut link =
                Link { dialler: rank, serial: own[rank].resumption.dial(), ..Link::default() };
            link.cursors[rank] = Some(LinkCursor::default());
            own[rank].move_to(links.len(), self.bug);
            links.push(link);
        }
        for (rank, own) in own.iter_mut().enumerate() {
            while let Some(link) = own.link.filter(|_| own.has_bytes() && !own.is_stopped) {
                let (bytes, link) = (own.write(self.bug)?, &mut links[link]);
                link.bytes[1 - rank].extend(bytes.iter().filter(|_| !link.is_reset));
                own.is_stopped = bytes == PAYLOAD[..1];
            }
        }
        // The end of a link that is not written to changes nothing, so it is noticed at once.
        for (index, link) in links.iter_mut().enumerate() {
            for (rank, own) in own.iter().enumerate() {
                if own.link != Some(index) && link.has_ended_for(rank) {
                    link.cursors[rank] = None;
                }
            }
            if link.is_accepted && link.cursors.iter().all(Option::is_none) {
                *link = Link { is_accepted: true, is_reset: true, ..Link::default() };
            }
        }
        Ok(World { ranks: own.map(Shared::new), links, resets })
    }

    fn is_proper_end(&self, world: &World) -> bool {
        (0..2).all(|rank| world.ranks[rank].taken == self.due(rank) && !world.ranks[rank].is_lent)
    }

    fn is_owed(&self, step: &Move) -> bool {
        !matches!(step, Move::Reset(_))
    }

    fn sometimes(&self) -> Vec<Property<'_, World>> {
        let all_is_well =
            |world: &World| world.resets == self.most_resets && self.is_proper_end(world);
        let resends = |world: &World| {
            let resends = |rank: &Shared<Rank>| {
                matches!(rank.resumption.clone().pending(), Some(Pending::Payload(_, 1)))
            };
            world.ranks.iter().any(resends)
        };
        let race = |world: &World| {
            world.resets > 0 && world.links.iter().filter(|link| !link.is_reset).count() > 1
        };
        vec![
            Property::new("all has arrived after the last reset", all_is_well),
            Property::new("a payload is sent again from its middle", resends),
            Property::new("both ends dial after a reset", race),
        ]
    }
}

fn pair(most_resets: u8, bug: Option<Bug>) -> Pair {
    Pair { frames: [vec![(1, true)], vec![(2, false)]], most_resets, bug }
}

#[test]
fn two_resets_at_any_byte_lose_nothing_and_double_nothing() {
    prove("a stream between 2 ranks, with 2 resets at any byte", &pair(2, None));
}

#[test]
fn bugs_in_resuming_are_refuted() {
    use {
        Bug::*,
        Defect::{Broken, Deadlock},
    };
    for (mutant, bug, due) in [
        ("a payload is released once it is written", ReleasesOnceWritten, Broken(BUFFERS)),
        ("what is written is not copied", KeepsNoCopy, Broken(EXACTLY_ONCE)),
        ("bytes that come again are taken again", ForgetsWhatItHasReceived, Broken(EXACTLY_ONCE)),
        ("a rank writes on a link that has lost", WritesOnAnyNewLink, Deadlock),
        (
            "a rank acknowledges a byte that it has not had",
            AcknowledgesTooMuch,
            Broken(EXACTLY_ONCE),
        ),
    ] {
        let mut model = pair(2, Some(bug));
        model.frames[0].push((3, false));
        refute(mutant, &model, due);
    }
}
