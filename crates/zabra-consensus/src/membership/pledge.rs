//! Keeps two founders whose lists of replicas overlap from both getting a majority.
//!
//! A blank replica takes the calls of only one ensemble: the last that it has *pledged* itself to. A founder needs the pledges
//! of all that it lists within [`COLLECTION_TIME`], and a pledge binds for longer than that. So of two founders, one has all
//! its pledges before the other has any, and the later one takes every replica that they share.

use std::time::Duration;

use zabra_host::time::Instant;

pub(crate) const COLLECTION_TIME: Duration = Duration::from_millis(2500);

const BINDING_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pledge {
    /// 0 if there is none.
    pub(crate) ensemble: u64,
    binds_until: Option<Instant>,
}

impl Pledge {
    /// For a replica that has run before, and so may have forgotten a pledge.
    pub(crate) fn forgotten(now: Instant) -> Self {
        Self { ensemble: 0, binds_until: Some(now + BINDING_TIME) }
    }

    pub(crate) fn give(&mut self, ensemble: u64, now: Instant) -> Result<(), String> {
        if ensemble != self.ensemble && self.binds_until > Some(now) {
            return Err("waiting to see whether another replica founds an ensemble".to_owned());
        }
        *self = Self { ensemble, binds_until: Some(now + BINDING_TIME) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pledge_keeps_others_out_for_longer_than_a_founder_may_take_even_across_a_restart() {
        let start = Instant::now();
        let mut given = Pledge::default();
        assert!(given.give(7, start).is_ok() && given.give(7, start).is_ok());
        for mut pledge in [given, Pledge::forgotten(start)] {
            assert!(pledge.give(8, start + COLLECTION_TIME).is_err());
            assert!(pledge.give(8, start + BINDING_TIME).is_ok() && pledge.ensemble == 8);
        }
    }
}
