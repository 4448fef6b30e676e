//! Device memory that UCX itself sends and receives.

use rankwise_core::{Collective, ErrorKind, op::Sum, plan::Algorithm};
use rankwise_gpu::{DeviceMut, carrier::Path};

use crate::{
    jobs,
    reference::{Case, awkward, scramble},
};

#[test]
#[ignore = "needs a GPU, and UCX 1.19 with CUDA"]
fn a_binomial_reduce_on_a_stream_gives_the_cpus_bits() {
    let failed = jobs::run(Path::DeviceLink, 4, true, |rank| {
        let comm = &rank.comm.using(Algorithm::named(Collective::Reduce, "binomial")?);
        for (root, count) in [1, 37, 300_007, 2_000_000].into_iter().enumerate() {
            let is_in_place = root % 2 == 0;
            let case = Case { collective: Collective::Reduce, ranks: 4, root, count, is_in_place };
            let sums = rank.call(comm, case, true, scramble, Sum)?;
            assert!(sums == case.expected(comm.rank(), scramble, u64::wrapping_add), "{case:?}");
            rank.matches_host(comm, case, false, awkward, Sum)?;
            // What is only copied lands in place.
            let case = Case { collective: Collective::Broadcast, is_in_place: true, ..case };
            rank.matches_host(comm, case, true, awkward, Sum)?;
        }
        Ok(())
    });
    assert_eq!(failed, 0);
}

#[test]
#[ignore = "needs a GPU, and UCX 1.19 with CUDA"]
fn a_peer_that_ends_in_mid_call_is_named() {
    let failed = jobs::run(Path::DeviceLink, 3, true, |rank @ jobs::Rank { comm, stream }| {
        let mut data = rank.upload(&vec![0_u8; 16 << 20], true);
        let mut call = || comm.allreduce(&mut DeviceMut::new(&mut data, stream), Sum);
        call()?;
        if comm.rank() == 1 {
            jobs::be_killed_soon();
        }
        let error = std::iter::repeat_with(call).find_map(Result::err).unwrap();
        assert_eq!((error.kind(), error.ranks()), (ErrorKind::PeerLost, &[1][..]), "{error}");
        Ok(())
    });
    assert_eq!(failed, 1);
}
