//! What UCX could break: it borrows buffers, and takes over signals as it loads.

use std::{fs, thread, time::Duration};

use rankwise_core::{Communicator, Request, Result, op::Sum};
use rustix::process::Signal;

use crate::process::{Job, as_prepared_rank, as_rank, pause, report, reports, setting};

const FROZEN: &str = "TEST_FROZEN";
const POISON: u8 = 0xee;

#[test]
#[ignore = "other tests run it, as one rank"]
fn transfer_until_a_failure() {
    as_rank(|comm| {
        let mut data = vec![1_u8; 16 << 20];
        let transfer = |data: &mut [u8]| -> Result<()> {
            comm.broadcast(data, 0)?;
            assert!(!data.contains(&POISON), "the sender's buffer was read after its call");
            Ok(())
        };
        transfer(&mut data)?;
        report("started");
        while transfer(&mut data).is_ok() {}
        data.fill(POISON);
        if setting(FROZEN) != Some(comm.rank()) {
            report("failed");
            pause();
        }
        // Whatever the frozen rank had begun has ended by the time that it answers.
        let sum = sum_after_shrinking(comm);
        assert!(data.iter().all(|&byte| byte == POISON), "the buffer was written after its call");
        report(format_args!("untouched {:?}", sum.map_err(|error| error.to_string())));
        Ok(())
    });
}

fn sum_after_shrinking(comm: &Communicator) -> Result<()> {
    let (comm, mut ones) = (comm.shrink()?, vec![1; 1 << 18]);
    comm.allreduce(&mut ones, Sum)?;
    assert!(ones.iter().all(|&sum| sum == comm.size()));
    Ok(())
}

#[test]
#[ignore = "needs UCX"]
fn ucx_lets_go_of_a_buffer_though_its_peer_is_frozen_in_mid_transfer() {
    crate::port::on_threads(4, |case| {
        let (frozen, other) = (case % 2, 1 - case % 2);
        let job = Job::of(2, "ucx::transfer_until_a_failure").over("ucx").set(FROZEN, frozen);
        let mut ranks = job.set("RANKWISE_TIMEOUT", "4s").start();
        assert_eq!(reports(&mut ranks), ["started"; 2]);
        thread::sleep(Duration::from_millis(50));
        ranks[frozen].freeze();
        assert_eq!(reports(&mut ranks[other..=other]), ["failed"]);
        ranks[frozen].signal(Signal::CONT);
        ranks[other].go_on();
        let reports = reports(&mut ranks);
        assert!(reports.iter().all(|report| report.starts_with("untouched")), "{reports:?}");
        assert_eq!(reports[other], "untouched Ok(())");
    });
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn spend_all_credit_around_a_broken_connection() {
    as_rank(|comm| {
        let message = [7_u8; 60_000];
        comm.barrier()?;
        report("linked");
        if comm.rank() == 0 {
            pause();
            let impatient = comm.with_timeout(Duration::from_millis(500));
            let sends = (0..200).map(|_| impatient.isend(message.to_vec(), 1, 0));
            assert!(Request::wait_all(sends.collect::<Result<Vec<_>>>()?).is_err());
            report("failed");
        }
        pause();
        // Each rank sends before it receives, which takes nearly all credit.
        let comm = comm.shrink()?;
        (0..17).try_for_each(|_| comm.send(&message, 1 - comm.rank(), 0))?;
        (0..17).try_for_each(|_| comm.recv(&mut message.clone(), 1 - comm.rank(), 0).map(drop))?;
        report("exchanged");
        // To leave would reset a socket that was closed in mid-write, which UCX's TCP does not always survive.
        pause();
        Ok(())
    });
}

#[test]
#[ignore = "needs UCX"]
fn ucx_gives_back_the_credit_of_frames_that_it_has_lost() {
    let job = Job::of(2, "ucx::spend_all_credit_around_a_broken_connection").over("ucx");
    // So small a socket leaves most of the frames with UCX.
    let mut ranks = job.set("UCX_TCP_SNDBUF", "16k").set("RANKWISE_TIMEOUT", "20s").start();
    assert_eq!(reports(&mut ranks), ["linked"; 2]);
    ranks[1].freeze();
    ranks[0].go_on();
    assert_eq!(reports(&mut ranks[..1]), ["failed"]);
    ranks[1].signal(Signal::CONT);
    ranks.iter_mut().for_each(|rank| rank.go_on());
    assert_eq!(reports(&mut ranks), ["exchanged"; 2]);
}

fn handlers() -> Vec<usize> {
    let signals = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGHUP];
    // SAFETY: any bytes are a valid `sigaction`, and the call writes only that.
    let handler = |signal| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        assert_eq!(libc::sigaction(signal, std::ptr::null(), &mut action), 0);
        action.sa_sigaction
    };
    signals.map(handler).to_vec()
}

#[test]
#[ignore = "other tests run it, as one rank"]
fn compare_handlers() {
    let before = handlers();
    as_prepared_rank(
        || {},
        |comm| {
            comm.barrier()?;
            report(format_args!("{} {}", comm.transport(), handlers() == before));
            Ok(())
        },
    );
}

#[test]
#[ignore = "needs UCX"]
fn ucx_leaves_the_signal_handlers_as_they_were() {
    assert_eq!(Job::of(2, "ucx::compare_handlers").over("ucx").run(), ["ucx true"; 2]);
}

#[test]
#[ignore = "needs UCX"]
fn ucx_on_only_some_ranks_is_an_error_that_names_the_others() {
    let mut job =
        Job::of(2, "ucx::compare_handlers").over("ucx").set_on(1, "RANKWISE_TRANSPORT", "tcp");
    let error = job.run().remove(0);
    assert!(error.starts_with("Mismatch [1]") && error.contains("set it on all ranks"), "{error}");
}

#[test]
fn asking_for_a_library_that_cannot_be_loaded_says_how_to_install_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libucp.so.0"), "").unwrap();
    let job = Job::of(2, "ucx::compare_handlers").set("RANKWISE_TRANSPORT", "ucx");
    for error in job.set("LD_LIBRARY_PATH", folder.path().display()).run() {
        assert!(error.contains("libucx0") && error.contains("conda-forge's ucx"), "{error}");
    }
}
