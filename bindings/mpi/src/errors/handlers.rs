//! Error handlers.

use std::{
    io::{self, Write},
    sync::LazyLock,
    thread,
    time::Duration,
};

use rankwise_net::forwarding;

use super::codes;
use crate::{
    handles::{Held, object},
    misuse,
    ops::State,
    prelude::*,
};

pub enum Errhandler {
    Fatal,
    Return,
    Function(unsafe extern "C-unwind" fn(*mut c_int, *mut c_int, ...)),
    WithState(unsafe extern "C-unwind" fn(c_int, c_int, usize), State),
}

impl Object for Errhandler {
    object!(Errhandler, "error handler", MPI_ERRHANDLER_NULL, MPI_ERR_ERRHANDLER);
    const MUST_BE_FREED: bool = false;

    fn predefined(handle: c_int) -> Option<&'static Arc<Self>> {
        static BOTH: LazyLock<[Arc<Errhandler>; 2]> =
            LazyLock::new(|| [Errhandler::Fatal, Errhandler::Return].map(Arc::new));
        match handle {
            MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT => Some(&BOTH[0]),
            MPI_ERRORS_RETURN => Some(&BOTH[1]),
            _ => None,
        }
    }
}

/// Passes the error of `function` to the handler of `comm`, and returns its code if that returns.
#[cold]
pub fn raise(function: &str, comm: c_int, error: &Error) -> c_int {
    misuse::note_error(error.0.class, || describe(function, error));
    hand_over(function, comm, error)
}

fn hand_over(function: &str, comm: c_int, error: &Error) -> c_int {
    let mut code = error.code(function);
    let comm = error.0.comm.clone().or_else(|| Comm::find(comm).ok()).or_else(default_comm);
    if let (Some(comm), MPI_ERR_NOT_SAME) = (&comm, error.0.class) {
        comm.has_reported.store(true, std::sync::atomic::Ordering::Relaxed);
    }
    let handler = comm.as_ref().map(|comm| comm.errhandler());
    let mut comm = comm.map_or(MPI_COMM_NULL, |comm| comm.handle);
    match handler.as_ref().map_or(&Errhandler::Fatal, |handler| &handler.0) {
        Errhandler::Fatal => die(function, error),
        Errhandler::Return => {}
        // SAFETY: the program has passed it as such a function.
        Errhandler::Function(handle) => unsafe { handle(&raw mut comm, &raw mut code) },
        // SAFETY: as above.
        Errhandler::WithState(handle, state) => unsafe { handle(comm, code, state.address.0) },
    }
    code
}

/// MPI 4 gives errors that have no communicator to `MPI_COMM_SELF`, but older programs set only the world's handler.
fn default_comm() -> Option<Ref<Comm>> {
    let own = Comm::find(MPI_COMM_SELF).ok()?;
    let is_set = own.errhandler().0.handle != MPI_ERRORS_ARE_FATAL;
    if is_set { Some(own) } else { Comm::find(MPI_COMM_WORLD).ok() }
}

pub fn die(function: &str, error: &Error) -> ! {
    report(function, error);
    forwarding::explain(describe(function, error));
    if error.0.class == MPIX_ERR_PROC_FAILED && forwarding::mode().is_none() {
        // A process's links close before it has ended, and a launcher blames the first that ends.
        thread::sleep(Duration::from_millis(100));
    }
    std::process::exit(1)
}

pub fn report(function: &str, error: &Error) {
    say(&describe(function, error));
}

fn describe(function: &str, error: &Error) -> String {
    format!("{function}: {error} ({})", codes::name_class(error.0.class))
}

pub fn say(message: &str) {
    let rank = world::rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    // In one piece, as other ranks may be writing to the same terminal.
    let _ = io::stderr().write_all(format!("rankwise: {rank}{message}\n").as_bytes());
}

pub fn comm_create_errhandler(function: Address, handle: Out<c_int>) -> Result<()> {
    // SAFETY: the standard gives its type.
    Errhandler::Function(unsafe { function.required()? }).publish(handle)
}

pub fn comm_create_errhandler_x(
    function: Address,
    destructor: Address,
    address: Address,
    handle: Out<c_int>,
) -> Result<()> {
    // SAFETY: MPICH's header gives its type.
    Errhandler::WithState(unsafe { function.required()? }, State { address, destructor })
        .publish(handle)
}

pub fn comm_set_errhandler(comm: Ref<Comm>, handler: Ref<Errhandler>) -> Result<()> {
    comm.set_errhandler(Held::new(handler));
    Ok(())
}

pub fn comm_get_errhandler(comm: Ref<Comm>, handle: Out<c_int>) -> Result<()> {
    let handler = comm.errhandler();
    Errhandler::table().retain(handler.0.handle);
    handle.set(handler.0.handle)
}

pub fn comm_call_errhandler(comm: Ref<Comm>, code: c_int) -> Result<()> {
    if let Err(error) = Error::check(code) {
        hand_over("MPI_Comm_call_errhandler", comm.handle, &error);
    }
    Ok(())
}

pub fn errhandler_free(handle: Out<c_int>) -> Result<()> {
    match Errhandler::predefined(handle.get()) {
        // It may have come from `MPI_Comm_get_errhandler`.
        Some(_) => handle.set(MPI_ERRHANDLER_NULL),
        None => Errhandler::free(handle),
    }
}
