//! The progress lock's hand-overs under `loom`, which also lets loads see values that are out of date.
//!
//! No timer ends a long nap or a sleep, so a lost wake-up is a deadlock.

mod engine;
#[path = "../../../../net/src/progress/lock.rs"]
mod lock;
mod stage;
mod sync;

use rankwise_core::runtime::Patience;

use self::{
    engine::{FIRST, SECOND},
    stage::Stage,
};
use crate::{
    bugs::{Bug, DEADLOCK},
    claim::Claim,
};

#[test]
fn what_is_left_running_is_completed() {
    let claim = Claim {
        text: "the background thread completes two jobs that are left running in turn",
        preemptions: Some(4),
        scenario: || {
            Stage::with_background(|stage| {
                for job in [FIRST, SECOND] {
                    stage.start(job);
                    stage.outside.arrivals.raise(job);
                    assert_eq!(stage.outside.endings.wait(), job);
                }
                true
            })
        },
    };
    claim.holds();
    claim.catches(Bug::NotifyOneLost, DEADLOCK);
}

#[test]
fn a_blocking_call_hands_back_what_it_leaves_running() {
    let claim = Claim {
        text: "the background thread completes a job that outlasts a blocking call",
        preemptions: Some(2),
        scenario: || {
            Stage::with_background(|stage| {
                let peer = stage.spawn(|stage| stage.outside.arrivals.raise(SECOND));
                stage.start(FIRST);
                stage.call(SECOND, 0);
                assert_eq!(stage.outside.endings.wait(), SECOND);
                stage.outside.arrivals.raise(FIRST);
                assert_eq!(stage.outside.endings.wait(), FIRST);
                peer.join().is_ok()
            })
        },
    };
    claim.holds();
    claim.catches(Bug::ShortNapNeverEnds, DEADLOCK);
}

#[test]
fn a_caller_gets_the_engine_back() {
    let claim = Claim {
        text: "a caller gets the engine from a sleeping background thread, and has it alone",
        preemptions: Some(4),
        scenario: || {
            Stage::with_background(|stage| {
                stage.start(FIRST | SECOND);
                // The background thread has then taken over, and goes on for the other job.
                stage.outside.arrivals.raise(SECOND);
                assert_eq!(stage.outside.endings.wait(), SECOND);
                stage.visit(Patience::None, |engine| {
                    engine.answer(FIRST);
                    engine.was_rung_awake
                })
            })
        },
    };
    claim.holds();
    claim.catches(Bug::WeakFences, DEADLOCK);
    claim.catches(Bug::BellNotSticky, DEADLOCK);
    claim.catches(Bug::WeakUnlock, "Causality violation");
}

/// Each answers what the other waits for. Returns whether one had to ring the other awake.
fn wait_for_each_other(stage: &Stage) -> bool {
    let other = stage.spawn(|stage| stage.call(SECOND, FIRST));
    stage.call(FIRST, 0);
    let was_rung_awake = stage.visit(Patience::None, |engine| {
        engine.answer(SECOND);
        engine.was_rung_awake
    });
    other.join().unwrap();
    was_rung_awake
}

#[test]
fn callers_that_wait_for_each_other_finish() {
    let claim = Claim {
        text: "two callers that wait for each other both finish",
        preemptions: Some(4),
        scenario: || wait_for_each_other(&Stage::new()),
    };
    claim.holds();
    claim.catches(Bug::WeakFences, DEADLOCK);
    claim.catches(Bug::NotifyAllLost, DEADLOCK);
}

#[test]
fn they_also_finish_beside_the_background_thread() {
    let claim = Claim {
        text: "two callers that wait for each other both finish beside the background thread",
        preemptions: Some(1),
        scenario: || Stage::with_background(wait_for_each_other),
    };
    claim.holds();
    claim.catches(Bug::BellNotSticky, DEADLOCK);
}

#[test]
fn a_caller_that_keeps_making_news_gives_way() {
    let claim = Claim {
        text: "a caller whose every step makes news lets another in",
        preemptions: Some(3),
        scenario: || {
            let stage = Stage::new();
            let other = stage.spawn(|stage| stage.call(FIRST, FIRST));
            let mut steps = 0;
            let outcome = stage.lock.drive(Patience::Endless, |engine| {
                steps += 1;
                engine.wake();
                loom::thread::yield_now();
                engine.has_ended(FIRST)
            });
            outcome.unwrap();
            other.join().unwrap();
            steps > 1
        },
    };
    claim.holds();
    claim.catches(Bug::NotifyAllLost, DEADLOCK);
}

#[test]
fn a_waker_is_woken() {
    let claim = Claim {
        text: "a waker is woken, whenever the answer comes",
        preemptions: Some(3),
        scenario: || {
            Stage::with_background(|stage| {
                let peer = stage.spawn(|stage| stage.outside.arrivals.raise(FIRST));
                stage.start(FIRST);
                let is_pending = stage.visit(Patience::Glance, |engine| {
                    let is_pending = !engine.has_ended(FIRST);
                    engine.set_waker(if is_pending { FIRST } else { 0 });
                    is_pending
                });
                if is_pending {
                    assert_eq!(stage.outside.wakes.wait(), FIRST);
                }
                peer.join().unwrap();
                is_pending
            })
        },
    };
    claim.holds();
    claim.catches(Bug::NotifyOneLost, DEADLOCK);
}

#[test]
fn dismissal_ends_the_background_thread() {
    let claim = Claim {
        text: "dismissal ends the background thread",
        preemptions: None,
        scenario: || {
            let stage = Stage::new();
            let background = stage.spawn(|stage| stage.lock.stand_by().unwrap());
            stage.call(FIRST, FIRST);
            stage.lock.dismiss();
            background.join().is_ok()
        },
    };
    claim.holds();
    claim.catches(Bug::NotifyOneLost, DEADLOCK);
}
