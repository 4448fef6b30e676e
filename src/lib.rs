//! Collective communication whose algorithms are proved, simulated and deployed from one source.
//!
//! Write a function of a [`Communicator`]. Run it for real with [`init`], or on a thousand
//! simulated ranks with [`sim::Cluster`]:
//!
//! ```
//! use rankwise::{Communicator, Result, op::Sum};
//!
//! fn step(comm: &Communicator) -> Result<f32> {
//!     let mut gradient = vec![comm.rank() as f32; 1000];
//!     comm.allreduce(&mut gradient[..], Sum)?;
//!     Ok(gradient[0])
//! }
//!
//! // Started alone, a program is a world of one; `rankwise run -n 4` starts four.
//! assert_eq!(step(&rankwise::init()?)?, 0.0);
//!
//! let report = rankwise::sim::Cluster::new(100).seed(7).run(step);
//! assert!(report.results.iter().all(|sum| *sum == Ok(4950.0)));
//! # Ok::<(), rankwise::Error>(())
//! ```

// The command is here so that the Python package can run it too. It uses the library as others do.
#[cfg(feature = "cli")]
extern crate self as rankwise;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use rankwise_core::{
    ANY_PEER, ANY_TAG, Collective, Communicator, Consensus, Datatype, DisjointView, Error,
    ErrorKind, Intercommunicator, Request, Result, Scope, Status, Strided, StridedMut, View,
    api::{Mailbox, Worker},
    bf16, f8e4m3, f8e5m2, f16,
    plan::Algorithm,
    types::{Buffer, BufferMut},
};
pub use rankwise_net::{Builder, Store, Transport};

/// Operators: how two ranks' elements are combined.
///
/// Integers wrap. For floats, [`Min`](op::Min) and [`Max`](op::Max) propagate NaN and put -0 below
/// +0, and every NaN that a built-in operator produces has the same bits.
///
/// An operator of your own works on any plain-data type:
///
/// ```
/// use rankwise::{op, sim::Cluster};
///
/// // A value and ten to the power of its length, so that joining digits is associative.
/// let join = op::ordered(|[a, a_scale]: [u64; 2], [b, b_scale]| [a * b_scale + b, a_scale * b_scale]);
/// let report = Cluster::new(5).run(|comm| {
///     let mut digits = [[comm.rank() as u64 + 1, 10]];
///     comm.allreduce(&mut digits, &join)?;
///     Ok(digits[0][0])
/// });
/// assert_eq!(report.results[3], Ok(12345));
/// ```
///
/// One that makes no sense for a type does not compile:
///
/// ```compile_fail,E0277
/// rankwise::init().unwrap().allreduce(&mut [1_i32], rankwise::op::Avg);
/// ```
pub mod op {
    pub use rankwise_core::op::{
        Avg, BitAnd, BitOr, BitXor, Custom, Max, Min, Operator, Prod, Records, Sum, SumInF32,
        commutative, commutative_records, ordered, ordered_records,
    };
}

/// What a planner needs, to become an [`Algorithm`] of your own.
///
/// ```
/// use rankwise::{Algorithm, Collective, plan::{Group, PlanBuilder}};
///
/// static RELAY: Algorithm = Algorithm::new(Collective::Broadcast, "relay", relay);
///
/// fn relay(plan: &mut PlanBuilder, me: usize, group: Group) {
///     if me != group.root() {
///         plan.recv(group.ahead(me, 1), plan.all());
///     }
///     if group.behind(me, 1) != group.root() {
///         plan.send(group.behind(me, 1), plan.all());
///     }
/// }
///
/// rankwise::verify::prove(&RELAY, 10, 3)?;
/// # Ok::<(), rankwise::verify::Refutation>(())
/// ```
pub mod plan {
    pub use rankwise_core::{
        op::Side,
        plan::{Blocks, PlanBuilder},
        types::Group,
    };
}

/// Collectives on GPU memory.
///
/// Wrap a device buffer together with your stream, and pass it where you would pass a slice. The
/// call sees all work queued on that stream before it, and returns when its own is done.
///
/// ```no_run
/// use rankwise::{cuda::{self, DeviceMut}, op::Sum};
///
/// let comm = rankwise::init()?;
/// let stream = cuda::context()?.default_stream();
/// let mut gradient = stream.clone_htod(&[1.0_f32; 1000])?;
/// comm.allreduce(&mut DeviceMut::new(&mut gradient, &stream), Sum)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[cfg(feature = "cuda")]
pub mod cuda {
    pub use rankwise_gpu::{DeviceMut, DeviceRef, DeviceVec, StreamOrdered, context, cudarc};
}

/// Runs a whole job on one thread, in virtual time, with faults injected from a seed.
///
/// ```
/// use std::time::Duration;
/// use rankwise::{ErrorKind, sim::{Cluster, Fault}};
///
/// let crash = Fault::Crash { rank: 5, at: Duration::from_micros(1) };
/// let report = Cluster::new(64).fault(crash).run(|comm| comm.barrier());
///
/// let error = report.results[7].as_ref().unwrap_err();
/// assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLost, &[5][..]));
/// ```
pub mod sim {
    use std::time::Duration;

    use rankwise_net::forwarding;
    pub use rankwise_sim::{
        Chance, Cluster, CriticalPath, Deadlock, Fault, Finding, Hunt, Hunted, LinkUse, Payload,
        Place, Report, Topology, Trace, Waiter,
    };

    /// Spends `time` of virtual time, as if the simulated rank that calls it computed for that long.
    ///
    /// Its non-blocking calls go on meanwhile. Outside a simulation this does nothing.
    pub fn compute(time: Duration) {
        // A rank is a function or a process.
        rankwise_sim::compute(time);
        forwarding::compute(time);
    }

    /// The virtual time since the simulation began, or `None` outside one.
    pub fn now() -> Option<Duration> {
        rankwise_sim::now().or_else(forwarding::now)
    }
}

/// Proves an algorithm of yours, and runs a function of yours under every schedule.
///
/// ```
/// use rankwise::verify::{Explorer, Flaw, Verdict};
///
/// assert!(Explorer::new(3).run(|comm| comm.barrier()).is_proved());
///
/// let verdict = Explorer::new(3).run(|comm| if comm.rank() == 1 { Ok(()) } else { comm.barrier() });
/// let Verdict::Refuted(story) = verdict else { unreachable!() };
/// assert_eq!(story.flaw(), Flaw::Deadlock);
/// println!("{story}");
/// ```
pub mod verify {
    pub use rankwise_check::{
        Explorer, Flaw, Proof, Refutation,
        cluster::{Counterexample, Coverage, Verdict},
        prove_algorithm as prove,
    };
}

/// Joins the job that the environment describes, and returns once all its ranks have.
///
/// Under no launcher, and with none of `RANK` and `WORLD_SIZE` set, that is a world of one.
/// [`Builder`] has the settings.
pub fn init() -> Result<Communicator> {
    Builder::from_env()?.init()
}

/// The examples in the manual are tested too.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/beyond-collectives.md")]
#[doc = include_str!("../docs/checking.md")]
#[doc = include_str!("../docs/clusters.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/own-algorithm.md")]
#[doc = include_str!("../docs/pictures.md")]
#[doc = include_str!("../docs/simulator.md")]
#[doc = include_str!("../docs/tutorial.md")]
#[cfg_attr(feature = "cuda", doc = include_str!("../docs/gpu.md"))]
struct Manual;
