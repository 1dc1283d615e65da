//! Whatever bytes a server sends, and however they are split, they are read without a panic and with one outcome.

use super::{
    frames::{Frames, MESSAGE_LIMIT},
    recorder::Recorder,
    request::{Exchange, Request},
};
use bytes::BytesMut;
use case_dsl::{
    evidence::{Answer, Cut},
    wire::Reply,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Well-formed messages in any order.
fn messages(random: &mut StdRng) -> Vec<u8> {
    let kinds: [(u8, &[u8]); 18] = [
        (b'1', b""),
        (b'2', b""),
        (b'n', b""),
        (b'I', b""),
        (b's', b""),
        (b'c', b""),
        (b'T', b"\0\0"),
        (b'D', b"\0\x02\0\0\0\x02a\xe9\xff\xff\xff\xff"),
        (b'C', b"SELECT 1\0"),
        (b'E', b"SERROR\0C22012\0P70\0\0"),
        (b'E', b"SFATAL\0C57P01\0\0"),
        (b'N', b"SNOTICE\0M\xff\0?x\0\0"),
        (b'S', b"TimeZone\0UTC\0"),
        (b'A', b"\0\0\0\x01a\0\0"),
        (b'G', b"\0\0\0"),
        (b'H', b"\0\0\0"),
        (b'd', b"1\n"),
        (b'Z', b"T"),
    ];
    let count = random.random_range(1..20);
    (0..count).filter_map(|_| kinds.choose(random)).flat_map(|(tag, body)| frame(*tag, body)).collect()
}

/// The answer, the error that ended the reading, and whether the bytes end inside a message.
fn read(mut bytes: &[u8], extended: bool, mut size: impl FnMut() -> usize) -> (Answer, Option<String>, bool) {
    let (mut frames, mut recorder, mut exchange) =
        (Frames::new(BytesMut::new()), Recorder::default(), Exchange::default());
    let request =
        if extended { Request::extended("SELECT".into(), Vec::new()) } else { Request::simple("SELECT".into()) };
    exchange.queue(request).unwrap();
    let mut feed = || {
        while !bytes.is_empty() {
            frames.space().extend_from_slice(bytes.split_off(..size().min(bytes.len())).unwrap());
            while let Some(frame) = frames.next()? {
                if let Some(reply) = recorder.record(&frame)? {
                    exchange.advance(reply, recorder.fatal)?;
                }
            }
        }
        anyhow::Ok(frames.is_partial())
    };
    let outcome = feed().map_err(|error| format!("{error:#}"));
    (recorder.take(), outcome.clone().err(), outcome == Ok(true))
}

#[test]
fn damaged_or_not_the_split_makes_no_difference() {
    let (mut whole, mut refused) = (0, 0);
    for seed in 0..3000 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut bytes = messages(&mut random);
        for _ in 0..seed % 3 {
            let at = random.random_range(..bytes.len());
            bytes[at] = *[0, 1, 4, 0x7f, 0xff, random.random()].choose(&mut random).unwrap();
        }
        let extended = random.random();
        let at_once = read(&bytes, extended, || usize::MAX);
        assert_eq!(read(&bytes, extended, || 1), at_once, "seed {seed}");
        assert_eq!(read(&bytes, extended, || random.random_range(1..16)), at_once, "seed {seed}");
        *(if at_once.1.is_some() { &mut refused } else { &mut whole }) += 1;
    }
    assert!(whole > 500 && refused > 500, "{whole} whole, {refused} refused");
}

#[test]
fn an_overlong_message_is_cut_and_the_next_is_read() {
    let mut random = StdRng::seed_from_u64(1);
    for extra in [1, 2, 70_000] {
        let bytes =
            [frame(b'D', &vec![0; MESSAGE_LIMIT + extra]), frame(b'C', b"SELECT 1\0"), frame(b'Z', b"I")].concat();
        let at_once = read(&bytes, false, || usize::MAX);
        assert_eq!(read(&bytes, false, || random.random_range(1..9000)), at_once);
        assert_eq!(at_once.0.replies, [Reply::DataRow, Reply::CommandComplete, Reply::ReadyForQuery]);
        assert_eq!((at_once.0.cut, at_once.1, at_once.2), (vec![Cut::Rows], None, false));
        assert!(read(&bytes[..MESSAGE_LIMIT + 5], false, || 4096).2);
    }
}
