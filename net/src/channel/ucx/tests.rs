use std::net::Ipv4Addr;

use rankwise_core::runtime::ChannelNote;

use super::*;

/// Whether a frame gets from rank 0 to rank 1, which have each other's address and these tokens.
fn is_let_in(tokens: [&str; 2]) -> bool {
    let mut ranks = [0, 1].map(|rank| {
        let key = Key::from_token(tokens[rank].as_bytes());
        let mut runtime = Runtime::new(rank, 2, Default::default(), Default::default());
        runtime.channel_notes = Some(Default::default());
        let mut ucx = Ucx::new(rank, key, Ipv4Addr::LOCALHOST.into()).unwrap();
        ucx.connect(1 - rank, &mut runtime);
        (ucx, runtime)
    });
    for rank in 0..2 {
        let Some((_, Frame::Channel(bytes))) = ranks[1 - rank].0.notes.pop() else { panic!() };
        let (ucx, runtime) = &mut ranks[rank];
        ucx.handle_note(&ChannelNote { from: 1 - rank, bytes, groups: Vec::new() }, runtime);
    }
    let [(sender, its_runtime), (receiver, runtime)] = &mut ranks;
    sender.send(1, Frame::Channel(b"hello".into()), None, its_runtime);
    sender.write(its_runtime);
    sender.shut_down();
    while !sender.is_delivered() && runtime.channel_notes.as_ref().unwrap().is_empty() {
        sender.read(its_runtime);
        receiver.read(runtime);
    }
    let has_come = !runtime.channel_notes.take().unwrap().is_empty();
    ranks.into_iter().for_each(|(ucx, mut runtime)| ucx.end(&mut runtime));
    has_come
}

#[test]
#[ignore = "needs UCX"]
fn ucx_drops_what_comes_from_a_worker_of_another_job() {
    assert!(is_let_in(["ours", "ours"]));
    assert!(!is_let_in(["theirs", "ours"]));
}
