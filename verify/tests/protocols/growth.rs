//! Three real endpoints admit a fourth, while any of them may crash.
//!
//! They do what `grow` does once it has gathered the applicants: join, agree, and welcome. Then the newcomer
//! broadcasts. The whole of `grow` is checked as a program, in `proofs/programs/growth.rs`.

use rankwise_check::{
    cluster,
    cluster::{Interpreter, Pace, Program},
    search::{Bag, Defect, Model, Property, Shared},
};
use rankwise_core::{
    Collective, ErrorKind, Rank, Status,
    plan::{Call, Site},
    proto::{Endpoint, Event, Task, Transfer},
    types::{GroupId, Limits, Members, Options, RequestId},
    wire::{Frame, Vote},
};

use crate::{
    claims::{prove, refute},
    cluster::scenario::{RIGHT_ERROR, Scenario, call},
    job::scenario::require,
    memo::Memo,
};

const SPONSOR: Rank = 1;
const NEWCOMER: Rank = 3;
const GROWN: GroupId = GroupId(7);
const ALL_OR_NONE: &str = "all living members have the grown group, or none has";

type Packet = cluster::Packet<()>;
type Checked<T = ()> = Result<T, &'static str>;

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    WelcomesWithoutAgreeing,
    ObservesNobody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Joining,
    Agreeing,
    Welcoming,
    /// A member is lost, so it begins again in a smaller group.
    Retrying,
    /// The newcomer, until it has been welcomed.
    Applying,
    Waiting,
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Step {
    Proceed,
    Deliver(Shared<Packet>),
    NoticeClosure(Rank),
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Move {
    At(Rank, Step),
    Crash,
    /// Its sponsor has hung up, and it drops its listener.
    GiveUp,
}

#[derive(Clone, Hash)]
struct Node {
    inner: cluster::Node<()>,
    stage: Stage,
}

#[derive(Clone, Hash)]
struct World {
    nodes: [Option<Shared<Node>>; 4],
    is_welcomed: bool,
    network: Bag<Shared<Packet>>,
}

struct Growth {
    victim: Rank,
    bug: Option<Bug>,
    memo: Memo<Node, Step, Checked<Vec<Shared<Packet>>>>,
}

struct Judge<'a> {
    stage: &'a mut Stage,
    model: &'a Growth,
}

impl Program for Judge<'_> {
    type Payload = ();
    type Flaw = &'static str;

    fn read(&mut self, _: Transfer, _: Option<Task<'_>>) -> Checked {
        Ok(())
    }

    fn write(&mut self, _: Transfer, _: Option<Task<'_>>, _: Option<&Packet>) -> Checked {
        Ok(())
    }

    fn complete(
        &mut self,
        endpoint: &mut Endpoint,
        request: RequestId,
        result: rankwise_core::Result<Status>,
    ) -> Checked {
        if request.group == GROWN {
            *self.stage = Stage::Done;
            let at_fault = [
                self.model.victim,
                if self.model.victim == SPONSOR { NEWCOMER } else { self.model.victim },
            ];
            return require(
                result.err().is_none_or(|error| {
                    error.kind() == ErrorKind::PeerLost
                        && error.ranks().iter().all(|rank| at_fault.contains(rank))
                }),
                RIGHT_ERROR,
            );
        }
        let decision = endpoint.decision(GroupId::WORLD).map_err(|_| RIGHT_ERROR)?;
        *self.stage = if decision.lost.is_empty() { Stage::Welcoming } else { Stage::Retrying };
        (*self.stage == Stage::Retrying).then(|| endpoint.handle(Event::Leave(GROWN)));
        Ok(())
    }
}

impl Growth {
    fn new(victim: Rank, bug: Option<Bug>) -> Self {
        Self { victim, bug, memo: Memo::new() }
    }

    fn take(&self, node: &mut Node, step: &Step) -> Checked<Vec<Shared<Packet>>> {
        let (rank, stage, members) = (node.inner.rank, node.stage, Members::all(4));
        let mut interpreter = Interpreter {
            node: &mut node.inner,
            program: Judge { stage: &mut node.stage, model: self },
            wrapper: &Scenario::default(),
            pace: Pace::Instant,
            limits: Limits::default(),
            sent: Vec::new(),
        };
        match (step, stage) {
            (Step::Deliver(packet), _) => interpreter.deliver(packet)?,
            (Step::NoticeClosure(peer), _) => interpreter.close(*peer),
            (_, Stage::Joining) => {
                let is_hasty = self.bug == Some(Bug::WelcomesWithoutAgreeing);
                interpreter.handle(Event::Introduce(NEWCOMER, None));
                interpreter.handle(Event::Join(GROWN, members));
                *interpreter.program.stage =
                    if is_hasty { Stage::Welcoming } else { Stage::Agreeing };
                let vote = Vote { flags: 1, shrinks: false, name: GroupId::proposed_by(rank, 1) };
                (!is_hasty).then(|| {
                    interpreter.handle(Event::Agree(
                        RequestId { group: GroupId::WORLD, key: 0 },
                        vote,
                        None,
                    ))
                });
            }
            _ => {
                if rank == NEWCOMER {
                    interpreter.handle(Event::Join(GROWN, members.clone()));
                }
                if self.bug != Some(Bug::ObservesNobody) {
                    interpreter.handle(Event::Grown(&members));
                }
                *interpreter.program.stage = Stage::Waiting;
                let broadcast = Call { root: NEWCOMER, ..call(Collective::Broadcast, "linear") };
                interpreter.handle(Event::Start(
                    RequestId { group: GROWN, key: 1 },
                    &broadcast,
                    &Options::default(),
                ));
            }
        }
        interpreter.dispatch().map(|()| interpreter.sent)
    }
}

impl World {
    fn stage(&self, rank: Rank) -> Option<Stage> {
        self.nodes[rank].as_ref().map(|node| node.stage)
    }
}

impl Model for Growth {
    type State = World;
    type Move = Move;

    fn initial(&self) -> World {
        let all = |size| cluster::Node::all(size, Limits::default(), &Scenario::default());
        let mut newcomer = all(4).remove(NEWCOMER);
        newcomer.endpoint = Endpoint::new(NEWCOMER, 0, Limits::default(), Site::default());
        let members = all(3).into_iter().map(|inner| Node { inner, stage: Stage::Joining });
        let mut nodes =
            members.chain([Node { inner: newcomer, stage: Stage::Applying }]).map(Shared::new);
        World { nodes: [(); 4].map(|()| nodes.next()), is_welcomed: false, network: Bag::default() }
    }

    fn moves(&self, world: &World) -> Vec<Move> {
        let mut moves = Vec::new();
        for node in world.nodes.iter().flatten() {
            let rank = node.inner.rank;
            if node.stage == Stage::Applying {
                let is_in_vain = world.stage(SPONSOR).is_none_or(|stage| stage == Stage::Retrying);
                moves.extend(if world.is_welcomed {
                    Some(Move::At(rank, Step::Proceed))
                } else {
                    is_in_vain.then_some(Move::GiveUp)
                });
                continue;
            }
            let packets =
                world.network.iter().filter(|packet| packet.to == rank).cloned().map(Step::Deliver);
            let closed =
                (0..4).filter(|&peer| world.nodes[peer].is_none() && node.inner.watches(peer));
            let proceed =
                matches!(node.stage, Stage::Joining | Stage::Welcoming).then_some(Step::Proceed);
            moves.extend(
                packets
                    .chain(closed.map(Step::NoticeClosure))
                    .chain(proceed)
                    .map(|step| Move::At(rank, step)),
            );
        }
        moves.extend(world.nodes[self.victim].is_some().then_some(Move::Crash));
        moves
    }

    fn next(&self, world: &World, step: &Move) -> Checked<World> {
        let mut world = world.clone();
        match step {
            Move::Crash => world.nodes[self.victim] = None,
            Move::GiveUp => world.nodes[NEWCOMER] = None,
            Move::At(rank, step) => {
                if let Step::Deliver(packet) = step {
                    world.network.remove(packet);
                }
                let node = world.nodes[*rank].as_mut().expect("it is alive");
                world.is_welcomed |=
                    (*rank, step, node.stage) == (SPONSOR, &Step::Proceed, Stage::Welcoming);
                let sent = self.memo.apply(node, step.clone(), |node| self.take(node, step))?;
                sent.into_iter().for_each(|packet| world.network.insert(packet));
            }
        }
        // A rank never forgets news of these kinds, so a copy that changes nothing now never will.
        let can_matter = |packet: &Shared<Packet>| {
            let Some(node) =
                world.nodes[packet.to].as_ref().filter(|it| it.inner.listens_to(packet.from))
            else {
                return false;
            };
            let is_news =
                matches!(packet.frame, Frame::Crashed(_) | Frame::Failed { first_call: 0, .. });
            if !is_news || matches!(node.stage, Stage::Applying | Stage::Joining) {
                return true;
            }
            let (mut after, step) = (node.clone(), Step::Deliver(packet.clone()));
            let sent = self.memo.apply(&mut after, step.clone(), |node| self.take(node, &step));
            after != *node || !sent.is_ok_and(|sent| sent.is_empty())
        };
        world.network.retain(can_matter);
        Ok(world)
    }

    fn is_proper_end(&self, world: &World) -> bool {
        (0..4)
            .filter_map(|rank| world.stage(rank))
            .all(|stage| matches!(stage, Stage::Done | Stage::Retrying))
    }

    fn is_owed(&self, step: &Move) -> bool {
        *step != Move::Crash
    }

    fn always(&self) -> Vec<Property<'_, World>> {
        vec![Property::new(ALL_OR_NONE, |world: &World| {
            let any_is = |stages: &[Stage]| {
                (0..4).any(|rank| world.stage(rank).is_some_and(|it| stages.contains(&it)))
            };
            !(any_is(&[Stage::Retrying])
                && any_is(&[Stage::Welcoming, Stage::Waiting, Stage::Done]))
        })]
    }

    fn sometimes(&self) -> Vec<Property<'_, World>> {
        let is_early = |world: &World| {
            world.stage(NEWCOMER) == Some(Stage::Done)
                && (0..3).any(|rank| world.stage(rank) == Some(Stage::Agreeing))
        };
        vec![
            Property::new("all four end the call", |world: &World| {
                (0..4).all(|rank| world.stage(rank) == Some(Stage::Done))
            }),
            Property::new("the newcomer calls before a member has heard the decision", is_early),
        ]
    }
}

#[test]
fn endpoints_go_on_with_a_newcomer_whoever_crashes() {
    for victim in 0..4 {
        prove(
            &format!("3 endpoints admit a fourth, while rank {victim} may crash"),
            &Growth::new(victim, None),
        );
    }
}

#[test]
fn bugs_in_admitting_are_refuted() {
    for (mutant, bug) in [
        ("a newcomer is welcomed before all members have joined", Bug::WelcomesWithoutAgreeing),
        ("nobody observes a newcomer", Bug::ObservesNobody),
    ] {
        refute(mutant, &Growth::new(NEWCOMER, Some(bug)), Defect::Deadlock);
    }
}
