//! An operation, and how far it has come.

use rankwise_core::types::RequestId;

use crate::{
    calls::{Operation, Outcome, Part, Parts},
    prelude::*,
    status::Status,
};

pub struct Communication {
    subject: Subject,
    pub is_persistent: bool,
    /// It is not held while waiting, as another thread may cancel.
    progress: Mutex<Progress>,
}

enum Subject {
    Operation(Box<Operation>),
    /// One that was made [directly](crate::calls::direct), with room for so many bytes.
    Receive(Ref<Comm>, usize),
}

struct Progress {
    is_active: bool,
    /// Those that have not been waited for, which is done from the last to the first.
    parts: Parts,
    /// The receive, for as long as it may be cancelled.
    receive: Option<RequestId>,
    is_cancelled: bool,
    outcome: Outcome,
}

impl Progress {
    #[inline(always)]
    fn new(is_receive: bool, parts: Parts) -> Self {
        let receive = parts.first().filter(|_| is_receive).map(Part::id);
        Self { is_active: true, parts, receive, is_cancelled: false, outcome: Outcome::FINE }
    }
}

impl Communication {
    #[inline(always)]
    pub fn of(operation: Operation, parts: Parts) -> Self {
        Self {
            progress: Mutex::new(Progress::new(operation.is_receive(), parts)),
            subject: Subject::Operation(Box::new(operation)),
            is_persistent: false,
        }
    }

    #[inline(always)]
    pub fn receiving(comm: Ref<Comm>, room: usize, part: Part) -> Self {
        let progress = Mutex::new(Progress::new(true, [part].into()));
        Self { subject: Subject::Receive(comm, room), is_persistent: false, progress }
    }

    #[inline(always)]
    pub fn started(operation: Operation) -> Result<Self> {
        let parts = operation.launch()?;
        Ok(Self::of(operation, parts))
    }

    pub fn persistent(operation: Operation) -> Self {
        let communication = Self { is_persistent: true, ..Self::of(operation, Parts::new()) };
        communication.deactivate();
        communication
    }

    pub fn restart(&self) -> Result<()> {
        let progress = match &self.subject {
            Subject::Operation(operation) if !self.is_active() => {
                operation.launch().map(|parts| Progress::new(operation.is_receive(), parts))
            }
            _ => Err(Error::new(MPI_ERR_REQUEST, "the request is active, or is not persistent")),
        };
        *lock(&self.progress) = progress.map_err(|error| error.on(self.comm()))?;
        Ok(())
    }

    fn comm(&self) -> &Ref<Comm> {
        match &self.subject {
            Subject::Operation(operation) => &operation.comm,
            Subject::Receive(comm, _) => comm,
        }
    }

    fn is_collective(&self) -> bool {
        matches!(&self.subject, Subject::Operation(operation) if operation.is_collective())
    }

    pub fn is_active(&self) -> bool {
        lock(&self.progress).is_active
    }

    pub fn is_active_collective(&self) -> bool {
        self.is_collective() && self.is_active()
    }

    pub fn deactivate(&self) {
        lock(&self.progress).is_active = false;
    }

    /// The part to wait for next. `None` once it is complete.
    pub fn pending(&self) -> Option<RequestId> {
        lock(&self.progress).parts.last().map(Part::id)
    }

    /// Waits for that part. Says whether there are more.
    pub fn wait_for_part(&self) -> bool {
        let Some(part) = lock(&self.progress).parts.pop() else { return false };
        let ended = part.wait();
        let Progress { parts, receive, is_cancelled, outcome, .. } = &mut *lock(&self.progress);
        *receive = None;
        match &self.subject {
            _ if *is_cancelled => outcome.status = Status::CANCELLED,
            Subject::Operation(operation) => operation.absorb(parts.len(), ended, outcome),
            Subject::Receive(comm, room) => {
                *outcome = Outcome::of_receive(ended, *room, None, comm)
            }
        }
        !parts.is_empty()
    }

    pub fn wait(&self) {
        while self.wait_for_part() {}
    }

    pub fn outcome(&self) -> Outcome {
        lock(&self.progress).outcome.clone()
    }

    /// A send is never cancelled, and completes as it would have.
    pub fn cancel(&self) -> Result<()> {
        if self.is_collective() {
            return Err(
                Error::new(MPI_ERR_REQUEST, "a collective cannot be cancelled").on(self.comm())
            );
        }
        let mut progress = lock(&self.progress);
        if let Some(receive) = progress.receive {
            progress.is_cancelled |= world::job().cancel_raw(receive)?;
        }
        Ok(())
    }
}
