//! Whatever bytes arrive, a rank neither panics nor allocates what a frame tells it to.

mod checks;

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use rankwise_core::{runtime::Growing, wire, wire::Checksum};

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(6);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn script() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..400)
}

/// A frame that a runtime has sent, with its payload.
fn real_frame() -> impl Strategy<Value = Vec<u8>> {
    (script(), any::<Index>()).prop_map(|(script, pick)| pick.get(&checks::job(&script)).clone())
}

/// Whether a link that insists on checksums would let a frame at the start of `stream` take effect.
fn is_accepted(mut stream: &[u8]) -> bool {
    let Ok((frame, due)) = wire::unseal(&mut stream, true) else { return false };
    let mut checksum = Checksum::default();
    stream.get(..frame.payload_bytes()).inspect(|payload| checksum.update(payload)).is_some()
        && Some(checksum.finalize()) == due
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn decoders_survive_any_bytes(tag in 0_u8..24, rest in vec(prop_oneof![0_u8..2, any::<u8>()], 0..200)) {
        checks::decoders(&rest);
        checks::decoders(&[&[tag], &rest[..]].concat());
    }

    #[test]
    fn decoders_survive_a_real_frame_with_bytes_changed(
        mut frame in real_frame(),
        changes in vec(any::<(Index, u8)>(), 0..4),
    ) {
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut frame) = byte);
        checks::decoders(&frame);
    }

    #[test]
    fn the_handshake_survives_strangers_and_noise(bytes in vec(prop_oneof![0_u8..4, any::<u8>()], 0..200)) {
        checks::handshake(&bytes);
    }

    #[test]
    fn a_busy_job_survives_garbled_traffic(script in script()) {
        checks::job(&script);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_one_wrong_bit_of_a_sealed_frame_or_its_payload_is_detected(packet in real_frame()) {
        let mut payload = &packet[..];
        wire::decode(&mut payload).unwrap();
        let mut sealed = packet[..packet.len() - payload.len()].to_vec();
        wire::seal(&mut sealed, payload.chunks(5));
        sealed.extend_from_slice(payload);
        let bits = 8 * sealed.len();
        // More follows, so that a length which has grown is not merely incomplete.
        let mut stream = sealed.repeat(4);
        prop_assert!(is_accepted(&stream));
        for bit in 0..bits {
            stream[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(!is_accepted(&stream), "bit {bit}");
            stream[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn the_scripts_reach_every_kind_of_frame_but_the_devices() {
    let (mut runner, tags) = (proptest::test_runner::TestRunner::new(seeded(1000)), 0..=22);
    let seen = std::cell::RefCell::new(BTreeSet::new());
    let note = |script: Vec<u8>| {
        seen.borrow_mut().extend(checks::job(&script).iter().map(|frame| frame[0]));
        Ok(())
    };
    runner.run(&script(), note).unwrap();
    const DEVICE: u8 = 12;
    let missing: Vec<u8> = tags.filter(|tag| !seen.borrow().contains(tag)).collect();
    assert_eq!(missing, [DEVICE]);
}

#[test]
fn a_receive_of_any_length_grows_with_the_bytes_that_come_and_not_with_those_announced() {
    let mut buffer = Vec::<u32>::new();
    for bytes in [4, 4000, 4004, 1 << 20] {
        assert!(buffer.grow(bytes, 1 << 50).is_some_and(|room| room.len() == bytes));
        assert!(4 * buffer.capacity() <= 2 * bytes);
    }
}
