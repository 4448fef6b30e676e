//! Carries out an endpoint's actions on real bytes, and judges what ends.

use rankwise_check::model::Work;
use rankwise_core::{
    Rank, Status,
    call::{Run, Store},
    endpoint::{Action, CallId, Landing, Purse, Stash, Token},
    frame::Frame,
    letter::{Order, Page, PostId},
};

use super::{
    Deed, Line, Packet, Scenario,
    node::{Answer, Node, Transfer},
    scenario::{BUFFERS, MISSED_ERROR, RIGHT_LETTER, STAGING, require},
};
use crate::shared::Shared;

type Checked<T = ()> = Result<T, &'static str>;

/// One event and all that follows from it at once.
pub struct Turn<'a> {
    pub node: &'a mut Node,
    pub scenario: &'a Scenario,
    pub sent: Vec<Shared<Packet>>,
}

impl Turn<'_> {
    pub fn deliver(&mut self, packet: &Packet) -> Checked {
        let from = packet.from;
        match self.node.hear(packet, self.scenario) {
            (Landing::Skip, _) => Ok(()),
            (Landing::Page(page), _) => self.land_page(page, &packet.payload, Some(from)),
            (Landing::Place(token), _) => self.land_step(token, Some(&packet.payload), Some(from)),
            (Landing::Stage, frame) => {
                let purse = frame.paid_from().ok_or(STAGING)?;
                let packet = Shared::new(Packet { frame, ..packet.clone() });
                self.node.under_way.insert(Transfer::Staging(packet));
                require(self.held(from, purse) <= self.scenario.limits.purse(purse), STAGING)
            }
        }
    }

    pub fn carry_out_actions(mut self) -> Answer {
        while let Some(action) = self.node.endpoint.poll_action() {
            match action {
                Action::Connect(peer) => _ = self.node.links.insert(peer),
                Action::Send { to, frame, payload: None } => self.send(to, frame, Vec::new()),
                Action::Send { to, frame, payload: Some(token) } => {
                    if let Some(work) = Work::of(&self.node.endpoint, token) {
                        self.node.under_way.insert(Transfer::Step(token, None));
                        self.send(to, frame, self.read(token, &work.source));
                    }
                }
                Action::Mail { to, frame, page } => {
                    let payload = self.page(page.post, page.offset, page.bytes)?.to_vec();
                    self.node.under_way.insert(Transfer::Page(page, None));
                    self.send(to, frame, payload);
                }
                Action::Apply(token) => self.land_step(token, None, None)?,
                Action::Unstage { stash, token } => {
                    let packet = self.unstash(stash)?;
                    self.land_step(token, Some(&packet.payload), None)?;
                }
                Action::Open { stash, page } => {
                    let packet = self.unstash(stash)?;
                    self.land_page(page, &packet.payload, None)?;
                }
                Action::Discard(stash) => _ = self.unstash(stash)?,
                // A payload is copied as its send begins.
                Action::Retract => {}
                Action::Settled { post, result } => self.settle(post, result)?,
                Action::Finished { call, result } => self.finish(call, result)?,
            }
        }
        Ok(self.sent)
    }

    fn held(&self, peer: Rank, purse: Purse) -> u32 {
        let paid = self
            .node
            .staged()
            .filter(|packet| packet.from == peer && packet.frame.paid_from() == Some(purse));
        paid.map(|packet| purse.price(packet.payload.len())).sum()
    }

    fn send(&mut self, to: Rank, frame: Frame, payload: Vec<u8>) {
        self.sent.push(Shared::new(Packet { from: self.node.rank, to, frame, payload }));
    }

    fn unstash(&mut self, stash: Stash) -> Checked<Shared<Packet>> {
        self.node.stashes.remove(&stash).ok_or(BUFFERS)
    }

    fn page(&mut self, post: PostId, offset: usize, bytes: usize) -> Checked<&mut [u8]> {
        let buffer = self.node.posts.get_mut(&post);
        buffer.and_then(|buffer| buffer.get_mut(offset..offset + bytes)).ok_or(BUFFERS)
    }

    fn land_page(&mut self, page: Page, payload: &[u8], from: Option<Rank>) -> Checked {
        require(page.bytes == payload.len(), BUFFERS)?;
        let offset = (self.scenario.tampering.offset)(page);
        self.page(page.post, offset, page.bytes)?.copy_from_slice(payload);
        self.node.under_way.insert(Transfer::Page(page, from));
        Ok(())
    }

    fn read(&self, token: Token, runs: &[Run]) -> Vec<u8> {
        let (_, stores) = &self.node.calls[&token.call];
        runs.iter()
            .flat_map(|run| &stores[run.store as usize][run.start..][..run.len])
            .copied()
            .collect()
    }

    /// Lands `payload`, or else what a local step reads.
    fn land_step(&mut self, token: Token, payload: Option<&[u8]>, from: Option<Rank>) -> Checked {
        let Some(work) = Work::of(&self.node.endpoint, token) else { return Ok(()) };
        let incoming = payload.map_or_else(|| self.read(token, &work.source), <[u8]>::to_vec);
        let own = self.read(token, &work.own).into_iter().chain(std::iter::repeat(0));
        let places = work
            .target
            .iter()
            .flat_map(|run| (run.start..run.start + run.len).map(|at| (run.store, at)));
        let (_, stores) = self.node.calls.get_mut(&token.call).ok_or(BUFFERS)?;
        for ((store, at), (own, incoming)) in places.zip(own.zip(incoming)) {
            stores[store as usize][at] = own.wrapping_add(incoming);
        }
        self.node.under_way.insert(Transfer::Step(token, from));
        Ok(())
    }

    fn settle(&mut self, post: PostId, result: rankwise_core::Result<Status>) -> Checked {
        let buffer = self.node.posts.remove(&post).ok_or(BUFFERS)?;
        let line = self.scenario.scripts[self.node.rank][post.key as usize];
        let is_own =
            |transfer: &Transfer| matches!(transfer, Transfer::Page(page, _) if page.post == post);
        match (self.end(&line, result, is_own)?, line.deed) {
            (Some(status), Deed::Post(Order::Receive { .. })) => {
                let bytes = buffer.get(..status.len).ok_or(BUFFERS)?;
                let text = self.scenario.judge_letter(&line, status, Some(bytes))?;
                require(self.node.received.insert(text), RIGHT_LETTER)
            }
            (Some(status), Deed::Post(Order::Probe(_))) => {
                self.scenario.judge_letter(&line, status, None).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn finish(&mut self, call: CallId, result: rankwise_core::Result<()>) -> Checked {
        let (index, stores) = self.node.calls.remove(&call).ok_or(BUFFERS)?;
        let line = self.scenario.scripts[self.node.rank][index];
        let is_own = |transfer: &Transfer| matches!(transfer, Transfer::Step(token, _) if token.call == call);
        match self.end(&line, result, is_own)? {
            Some(()) => self.scenario.judge_sum(call.group, stores[Store::Output as usize][0]),
            None => Ok(()),
        }
    }

    /// Judges whether a line may end so, and returns its result unless it has failed.
    fn end<T>(
        &mut self,
        line: &Line,
        result: rankwise_core::Result<T>,
        is_own: impl Fn(&Transfer) -> bool,
    ) -> Checked<Option<T>> {
        if let Err(error) = &result {
            self.scenario.judge_error(line, error)?;
            self.node.failed_groups.insert(line.group);
            self.node.under_way.retain(|transfer| !is_own(transfer));
        } else {
            require(line.may_succeed, MISSED_ERROR)?;
            require(!self.node.under_way.iter().any(is_own), BUFFERS)?;
        }
        Ok(result.ok())
    }
}
