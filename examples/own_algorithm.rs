//! An allreduce of your own: proved, simulated at 1024 ranks, and run for real.
//!
//!     cargo run --release --example own_algorithm
//!     rankwise run -n 6 target/release/examples/own_algorithm

use rankwise::{
    Algorithm, Collective, Communicator,
    op::Sum,
    plan::{Group, PlanBuilder, Side},
    sim::Cluster,
    verify::prove,
};

static FOUR_WAY: Algorithm =
    Algorithm::new(Collective::Allreduce, "four-way", four_way).keeping_rank_order();

/// Teams of four report to their first rank, those form teams of four, and so on. Then the result
/// goes back the same way.
fn four_way(plan: &mut PlanBuilder, me: usize, group: Group) {
    let strides = group.doublings().step_by(2);
    let leads = |stride: &usize| me.is_multiple_of(4 * stride);
    let team =
        |stride| (1..4).map(move |nth| me + nth * stride).filter(|&rank| rank < group.size());
    let members: Vec<usize> = strides.clone().take_while(leads).flat_map(team).collect();

    for &member in &members {
        plan.recv_reduce(member, plan.all(), Side::Right);
    }
    if let Some(stride) = strides.clone().find(|stride| !leads(stride)) {
        let leader = me - me % (4 * stride);
        plan.send(leader, plan.all());
        plan.recv(leader, plan.all());
    }
    for &member in members.iter().rev() {
        plan.send(member, plan.all());
    }
}

/// The textbook butterfly. It is right only if the rank count is a power of two.
static BUTTERFLY: Algorithm =
    Algorithm::new(Collective::Allreduce, "butterfly", |plan, me, group| {
        for partner in group.doublings().map(|bit| me ^ bit).filter(|&rank| rank < group.size()) {
            plan.send(partner, plan.all());
            plan.recv_reduce(partner, plan.all(), Side::of(partner, me));
        }
    });

fn sum_of_ranks(comm: &Communicator) -> rankwise::Result<usize> {
    let mut sum = [comm.rank()];
    comm.using(&FOUR_WAY).allreduce(&mut sum, Sum)?;
    Ok(sum[0])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let comm = rankwise::init()?;
    let sum = sum_of_ranks(&comm)?;
    if comm.rank() != 0 {
        return Ok(());
    }
    println!("for real, {} ranks: the sum is {sum}", comm.size());

    for ranks in (1..=64).chain([1024]) {
        prove(&FOUR_WAY, ranks, 0)?;
    }
    println!("four-way is proved at 1 to 64 ranks, and at 1024");

    let report = Cluster::new(1024).run(sum_of_ranks);
    println!(
        "simulated, 1024 ranks: the sum is {}, after {:?}",
        report.results[0].clone()?,
        report.time
    );

    if let Err(refutation) = prove(&BUTTERFLY, 6, 0) {
        println!("butterfly is refuted at 6 ranks: {refutation}");
    }
    Ok(())
}
