//! Splits the server's bytes into messages, in bounded memory.

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};

/// How much of one message is kept.
pub const MESSAGE_LIMIT: usize = 1 << 20;

pub struct Frame {
    pub tag: u8,
    pub body: BytesMut,
    /// Whether `body` is only the start of the message.
    pub cut: bool,
}

pub struct Frames {
    buffer: BytesMut,
    /// What is left of an overlong message.
    to_discard: usize,
}

impl Frames {
    pub fn new(buffer: BytesMut) -> Self {
        Self { buffer, to_discard: 0 }
    }

    /// Where the next read goes.
    pub fn space(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() - self.buffer.len() < 1024 {
            self.buffer.reserve(32 << 10);
        }
        &mut self.buffer
    }

    /// Whether a message has begun and not ended, once `next` has no more to give.
    pub fn is_partial(&self) -> bool {
        !self.buffer.is_empty() || self.to_discard > 0
    }

    pub fn next(&mut self) -> Result<Option<Frame>> {
        let discarded = self.to_discard.min(self.buffer.len());
        self.buffer.advance(discarded);
        self.to_discard -= discarded;
        let Some(&[tag, a, b, c, d]) = self.buffer.first_chunk() else { return Ok(None) };
        let length = i32::from_be_bytes([a, b, c, d]);
        ensure!(b"123AcCdDEGHIKnNRsStTvVWZ".contains(&tag), "the server sent a message of unknown type 0x{tag:02x}");
        ensure!(length >= 4, "the server sent a message with the impossible length {length}");
        let size = length as usize - 4;
        let kept = size.min(MESSAGE_LIMIT);
        if self.buffer.len() < 5 + kept {
            return Ok(None);
        }
        self.buffer.advance(5);
        self.to_discard = size - kept;
        Ok(Some(Frame { tag, body: self.buffer.split_to(kept), cut: kept < size }))
    }
}
