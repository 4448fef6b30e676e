//! What requests and the mailbox gain, between two processes: `cargo bench --bench overlap`.

use std::{
    env,
    error::Error,
    net::TcpListener,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rankwise::{Builder, Communicator, Mailbox, Result, Transport, op::Sum};

const ROUNDS: usize = 7;
const SLEEP: Duration = Duration::from_millis(200);
/// The variable in which rank 0 gives rank 1 its port.
const PORT: &str = "OVERLAP_PORT";

type Item = [u64; 2];

fn main() -> Result<(), Box<dyn Error>> {
    let builder = Builder::new().size(2).master_addr("127.0.0.1").transport(Transport::Tcp);
    if let Ok(port) = env::var(PORT) {
        return Ok(measure(&builder.rank(1).master_port(port.parse()?).init()?)?);
    }
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut peer = Command::new(env::current_exe()?).env(PORT, port.to_string()).spawn()?;
    measure(&builder.rank(0).master_port(port).init()?)?;
    Ok(peer.wait().map(drop)?)
}

fn measure(comm: &Communicator) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let [blocking, after_sleep] = overlap(comm)?;
        rounds.push([blocking, after_sleep, one_send_each(comm)?, through_a_mailbox(comm)?]);
    }
    let [blocking, after_sleep, single, batched] = std::array::from_fn(|column| {
        rounds.sort_by(|one, other| one[column].total_cmp(&other[column]));
        rounds[ROUNDS / 2][column]
    });
    if comm.rank() == 0 {
        println!("16 MiB allreduce, blocking:            {:9.3} ms", 1e3 * blocking);
        println!("16 MiB iallreduce, wait after a sleep: {:9.3} ms", 1e3 * after_sleep);
        println!("16-byte items, one send each:          {:9.3} million a second", single / 1e6);
        println!("16-byte items, through a mailbox:      {:9.3} million a second", batched / 1e6);
        println!("the mailbox carries {:.0} times as many", batched / single);
    }
    Ok(())
}

/// The seconds of a blocking allreduce, and of the wait for one that had a sleep to finish in.
fn overlap(comm: &Communicator) -> Result<[f64; 2]> {
    let mut data = vec![1.0_f32; 4 << 20];
    let blocking = seconds(comm, || comm.allreduce(&mut data, Sum))?;
    let request = comm.iallreduce(data, Sum)?;
    thread::sleep(SLEEP);
    let start = Instant::now();
    let data = request.wait()?;
    let after_sleep = start.elapsed().as_secs_f64();
    assert!(data.iter().all(|&sum| sum == 4.0));
    Ok([blocking, after_sleep])
}

/// Items a second from rank 0 to rank 1.
fn one_send_each(comm: &Communicator) -> Result<f64> {
    const ITEMS: u64 = 100_000;
    let stream = || {
        (0..ITEMS).try_for_each(|nth| match comm.rank() {
            0 => comm.send(&[[nth; 2]], 1, 0),
            _ => comm.recv(&mut [Item::default()], 0, 0).map(drop),
        })
    };
    Ok(ITEMS as f64 / seconds(comm, stream)?)
}

/// The same, termination detection included.
fn through_a_mailbox(comm: &Communicator) -> Result<f64> {
    const ITEMS: u64 = 10_000_000;
    let mut mailbox = Mailbox::new(comm, [0_u64])?;
    mailbox.on(0, |count, _, _: Item| *count += 1);
    let stream = || {
        mailbox.run(|count, worker| {
            if worker.address() == 0 {
                worker.send(1, 0, [*count; 2]);
                *count += 1;
            }
            worker.address() == 0 && *count < ITEMS
        })
    };
    let rate = ITEMS as f64 / seconds(comm, stream)?;
    assert_eq!(mailbox.states(), [ITEMS]);
    Ok(rate)
}

fn seconds(comm: &Communicator, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    comm.barrier()?;
    let start = Instant::now();
    work().and_then(|()| comm.barrier()).map(|()| start.elapsed().as_secs_f64())
}
