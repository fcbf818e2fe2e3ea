//! A committed entry that cannot be applied, because it needs a damaged segment.
//!
//! A replica with peers then applies nothing more, but goes on logging and voting until it is mended. Its shard would
//! otherwise lose its majority to two damaged followers, though its leader is sound. A replica without peers stops.

use std::sync::OnceLock;

use bitshard_bitmap::stored::Damage;
use tokio::sync::watch;

#[derive(Default)]
pub struct Impasse {
    damage: OnceLock<Damage>,
    is_endured: watch::Sender<bool>,
}

impl Impasse {
    /// Says whether the replica stays in Raft if it meets an impasse, or has met one. At first it does not.
    pub fn set_endured(&self, is_endured: bool) {
        self.is_endured.send_replace(is_endured);
    }

    pub fn damage(&self) -> Option<&Damage> {
        self.damage.get()
    }

    /// Returns once the replica should stop.
    pub(super) async fn meet(&self, damage: Damage) -> &Damage {
        if *self.is_endured.borrow() {
            tracing::error!(%damage, "this replica applies no more entries until its peers have mended it");
        }
        let damage = self.damage.get_or_init(|| damage);
        let _ = self.is_endured.subscribe().wait_for(|is_endured| !is_endured).await;
        damage
    }
}
