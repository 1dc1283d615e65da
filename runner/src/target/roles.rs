//! The roles of a server that pgcase starts.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

/// The runner's own. No case is given its password.
pub const OWNER: &str = "pgcase_owner";
pub const ORDINARY: &str = "pgcase";
pub const SUPERUSER: &str = "pgcase_super";

/// What the server stores for a SCRAM password. It has one iteration: more only slow down the guessing of a
/// password that a person chose, and would double the cost of a login.
pub fn verifier(password: &str) -> String {
    let sign = |key: &[u8], message: &[u8]| {
        Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key").chain_update(message).finalize().into_bytes()
    };
    let salt: [u8; 16] = rand::random();
    let salted = sign(password.as_bytes(), &[&salt[..], &1_u32.to_be_bytes()].concat());
    let stored = Sha256::digest(sign(&salted, b"Client Key"));
    let [salt, stored, server] =
        [&salt[..], &stored, &sign(&salted, b"Server Key")].map(|bytes| STANDARD.encode(bytes));
    format!("SCRAM-SHA-256$1:{salt}${stored}:{server}")
}
