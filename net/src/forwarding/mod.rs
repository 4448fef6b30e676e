//! A process as a simulated rank: its driver forwards every command to the simulator.
//!
//! The simulator has the endpoint, and decides every match and every time. The process keeps its memory and its
//! own operators.

mod connection;
mod driver;
mod in_flight;
pub mod protocol;
mod requests;

use std::{
    env, process,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use rankwise_core::{
    Communicator, Error, Result,
    plan::{Chooser, Preferences},
    runtime::{Command, Driver},
    types::{Limits, Members},
};

pub use self::connection::offer_forks;
use self::{
    driver::Forwarder,
    protocol::{FromRank, Invitation, Mode, Stack, StackFrame, VARIABLE, VERSION},
};
use crate::os::{introspection, system};

static INVITATION: LazyLock<Option<Result<Invitation>>> = LazyLock::new(|| {
    let text = env::var(VARIABLE).ok().filter(|text| !text.is_empty())?;
    let invitation = serde_json::from_str::<Invitation>(&text).ok();
    Some(invitation.filter(|invitation| invitation.version == VERSION).ok_or_else(|| {
        Error::invalid(format!(
            "{VARIABLE}: the command that has set it is of another release than this library, which is {VERSION}"
        ))
    }))
});
static DRIVER: OnceLock<Arc<Forwarder>> = OnceLock::new();

/// How a rank joins.
pub(crate) struct Settings {
    pub limits: Limits,
    pub preferences: Preferences,
    pub is_single_threaded: bool,
    pub has_foreign_callers: bool,
}

pub(crate) fn invitation() -> Result<Option<&'static Invitation>> {
    INVITATION.as_ref().map(|read| read.as_ref().map_err(Error::clone)).transpose()
}

/// What the simulator does with this process, if it is simulated.
#[inline]
pub fn mode() -> Option<Mode> {
    Some(INVITATION.as_ref()?.as_ref().ok()?.mode)
}

/// A later job of the same process becomes another group of all ranks.
pub(crate) fn join(invitation: &Invitation, settings: Settings) -> Result<Communicator> {
    let Invitation { rank, size, .. } = *invitation;
    let driver = match DRIVER.get() {
        Some(driver) => driver,
        None => {
            let driver = Forwarder::join(invitation, &settings)?;
            DRIVER.get_or_init(|| Arc::new(driver))
        }
    };
    let chooser = Chooser::at(driver.site.clone(), &Members::all(size), settings.preferences);
    let world = Communicator::new(rank, Arc::new(chooser), driver.clone());
    if driver.count_job() == 0 { Ok(world) } else { world.dup() }
}

/// Has the calls that a binding makes for itself in `work` left out of a finding's story.
pub fn hidden<T>(work: impl FnOnce() -> T) -> T {
    driver::IS_HIDDEN.set(true);
    let result = work();
    driver::IS_HIDDEN.set(false);
    result
}

/// Spends virtual time, if this process is a simulated rank.
pub fn compute(time: Duration) {
    DRIVER.get().inspect(|driver| driver.compute(time));
}

/// The same for a binding.
pub fn compute_seconds(seconds: f64) -> Result<()> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let refusal = || Error::invalid(format!("a time is from 0 seconds to a year, not {seconds}"));
    (0.0..=YEAR)
        .contains(&seconds)
        .then(|| compute(Duration::from_secs_f64(seconds)))
        .ok_or_else(refusal)
}

/// The virtual time, if this process is a simulated rank.
pub fn now() -> Option<Duration> {
    (&**DRIVER.get()? as &dyn Driver).ask(Command::Now).ok()
}

/// Where the program has called into this library, if it is in Python or has its own stack frames.
pub fn stack() -> Stack {
    python_stack().unwrap_or_else(|| {
        let frames = introspection::callers().into_iter();
        frames.map(|(object, address)| StackFrame::Code { object, address }).collect()
    })
}

fn python_stack() -> Option<Stack> {
    let frames = introspection::python_callers()?.into_iter();
    Some(frames.map(|(file, line)| StackFrame::Source { file, line }).collect())
}

/// Tells the simulator, if there is one, why this process is about to fail.
pub fn explain(problem: String) {
    if mode().is_some() {
        tell(&FromRank::Problem(problem, stack()));
    }
}

/// The same for a problem with what was begun at `stack`. It then fails.
pub fn fail(problem: String, stack: Stack) -> ! {
    tell(&FromRank::Problem(problem, stack));
    system::flush_output();
    process::exit(1)
}

/// Makes it a finding if this process exits while `function` is set.
pub fn must_call(function: Option<&str>) {
    tell(&FromRank::MustCall(function.map(String::from)));
}

fn tell(message: &FromRank) {
    // Without the simulator, nobody is left to hear it.
    let _ = match (DRIVER.get(), invitation()) {
        (Some(driver), _) => driver.send(message),
        (None, Ok(Some(invitation))) => {
            connection::take(invitation).and_then(|(socket, _)| protocol::send(&socket, message))
        }
        _ => Ok(()),
    };
}
