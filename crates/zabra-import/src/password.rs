//! ZooKeeper stores no session password. It derives each from the session's id, with `java.util.Random`.

use zabra_tree::PASSWORD_BYTES;
use zabra_types::SessionId;

const SEED_MASK: u64 = 0xb341_5c00;

/// The constants of Java's 48-bit linear congruential generator.
const MULTIPLIER: u64 = 0x5_deec_e66d;
const INCREMENT: u64 = 0xb;

pub(crate) fn password_of(id: SessionId) -> [u8; PASSWORD_BYTES] {
    let (mut state, mut password) = (id as u64 ^ SEED_MASK ^ MULTIPLIER, [0; PASSWORD_BYTES]);
    for word in password.as_chunks_mut::<4>().0 {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
        *word = ((state >> 16) as u32).to_le_bytes();
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_javas_generator() {
        // `new Random(42).nextInt()` is -1170105035.
        assert_eq!(password_of(42 ^ SEED_MASK as i64)[..4], (-1_170_105_035_i32).to_le_bytes());
    }
}
