//! Text from servers, random words, and secrets in text.

use std::fmt::Write;

/// Keeps each byte that is not UTF-8 visible, as U+FFFD and its two hexadecimal digits.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\u{FFFD}{byte:02X}"));
    }
    text
}

/// `N` random bytes in hexadecimal, fit for a secret.
pub fn random<const N: usize>() -> String {
    hex::encode(rand::random::<[u8; N]>())
}

pub fn hide(text: &mut String, secret: &str) {
    if text.contains(secret) {
        *text = text.replace(secret, "********");
    }
}
