//! Keeps the node what the cluster map says it is.
//!
//! A blank node joins the shard that lists it. A replica gives up its data only when the map has retired its id or its
//! shard's incarnation: being absent from a map, which may be old or another's, is never enough.

use std::{sync::Arc, time::Duration};

use bitshard_proto::internal::{Assignment, ClusterMap, Identity};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Error,
    disk::Folder,
    host::Host,
    replica::{DISK_RESERVE_BYTES, Replica},
};

const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
enum Change {
    Join(Assignment),
    /// The shard has lost its majority, and goes on from this replica's data alone.
    Salvage(Assignment),
    Retire,
}

fn change_for(identity: Identity, map: &ClusterMap) -> Option<Change> {
    let mut shards = map.shards.iter().zip(0..);
    let listed = shards.find(|(info, _)| info.member(identity.node).is_some());
    let listed = listed.map(|(info, shard)| Assignment { cluster: map.cluster, shard, incarnation: info.incarnation });
    match (identity.assignment, listed) {
        (None, listed) => listed.map(Change::Join),
        (Some(own), Some(listed)) => (own != listed).then_some(Change::Salvage(listed)),
        (Some(own), None) => {
            map.retired.iter().any(|id| [identity.node, own.incarnation].contains(id)).then_some(Change::Retire)
        }
    }
}

pub async fn run(host: &Arc<Host>, stop: CancellationToken) -> Result<(), Error> {
    while !stop.is_cancelled() {
        match take_turn(host, &stop).await {
            Err(error @ (Error::Io { .. } | Error::Failed { .. })) if host.folder.free_bytes() < DISK_RESERVE_BYTES => {
                tracing::error!(%error, "the disk is full; waiting for room");
                host.publish(None);
                stop.run_until_cancelled(sleep(FULL_DISK_RETRY)).await;
            }
            turn => turn?,
        }
    }
    Ok(())
}

/// Makes the change that the map asks for, or else runs until it asks for one.
async fn take_turn(host: &Arc<Host>, stop: &CancellationToken) -> Result<(), Error> {
    let identity = *host.identity.borrow();
    host.metrics.clear_replica(identity.assignment.is_none());
    let mut maps = host.shards.watch_map();
    let map = maps.borrow_and_update().clone();
    let change = map.and_then(|map| Some((change_for(identity, &map)?, map)));
    let changed = match (change, identity.assignment) {
        (Some((Change::Join(assignment), map)), _) => {
            tracing::info!(shard = assignment.shard, "joining a shard");
            on_disk(host, move |folder| folder.join(identity.node, assignment, &map)).await?
        }
        (Some((Change::Salvage(assignment), map)), _) => {
            tracing::warn!(shard = assignment.shard, "the shard goes on from this replica's data alone");
            on_disk(host, move |folder| {
                folder.write_map(&map)?;
                Replica::make_sole_voter(folder, identity.node)?;
                folder.write_identity(Identity { assignment: Some(assignment), ..identity })
            })
            .await?
        }
        (Some((Change::Retire, _)), _) => {
            tracing::info!("the cluster no longer needs this node's data; it is blank again");
            let blank = on_disk(host, Folder::reset).await?;
            host.shards.forget();
            host.publish(None);
            blank
        }
        (None, Some(assignment)) => return serve(host, identity, assignment, stop).await,
        (None, None) => {
            stop.run_until_cancelled(maps.changed()).await;
            return Ok(());
        }
    };
    host.identity.send_replace(changed);
    Ok(())
}

async fn serve(
    host: &Arc<Host>,
    identity: Identity,
    assignment: Assignment,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let opening = Replica::open(host.clone(), identity.node, assignment);
    let Some((replica, mut tasks)) = stop.run_until_cancelled(opening).await.transpose()? else { return Ok(()) };
    host.publish(Some(replica.clone()));
    let ended = tokio::select! {
        error = replica.failure() => Err(error),
        Some(Err(panic)) = tasks.join_next() => Err(panic.into()),
        () = host.shards.follow(&[]) => Ok(()),
        () = keep_map_until_change(host, identity) => Ok(()),
        () = stop.cancelled() => {
            replica.hand_over().await;
            Ok(())
        }
    };
    host.publish(None);
    tasks.shutdown().await;
    replica.close().await.and(ended)
}

async fn keep_map_until_change(host: &Arc<Host>, identity: Identity) {
    let mut maps = host.shards.watch_map();
    maps.mark_changed();
    while maps.changed().await.is_ok() {
        let Some(map) = maps.borrow_and_update().clone() else { continue };
        if change_for(identity, &map).is_some() {
            return;
        }
        // The copy on disk is a hint, so the replica goes on without it.
        if let Err(error) = on_disk(host, move |folder| folder.write_map(&map)).await {
            tracing::warn!(%error, "cannot keep the cluster map");
        }
    }
}

async fn on_disk<T: Send + 'static>(
    host: &Host,
    work: impl FnOnce(&Folder) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let folder = host.folder.clone();
    spawn_blocking(move || work(&folder)).await?
}

#[cfg(test)]
mod tests {
    use bitshard_proto::internal::{Member, ShardInfo};

    use super::*;

    #[test]
    fn a_replica_gives_up_its_data_only_when_it_is_retired() {
        let own = Assignment { cluster: 1, shard: 0, incarnation: 10 };
        let (blank, replica) = (Identity { node: 5, assignment: None }, Identity { node: 5, assignment: Some(own) });
        let map = |incarnation, id, retired: &[u64]| ClusterMap {
            cluster: 1,
            shards: vec![ShardInfo { incarnation, members: vec![Member { id, address: "a:1".into() }], founded: true }],
            retired: retired.to_vec(),
            ..ClusterMap::default()
        };
        assert_eq!(change_for(blank, &map(10, 5, &[])), Some(Change::Join(own)));
        assert_eq!(change_for(blank, &map(10, 6, &[])), None);
        assert_eq!(change_for(replica, &map(10, 5, &[])), None);
        assert_eq!(change_for(replica, &map(11, 6, &[9])), None);
        assert_eq!(change_for(replica, &map(11, 6, &[10])), Some(Change::Retire));
        assert_eq!(change_for(replica, &map(10, 6, &[5])), Some(Change::Retire));
        assert_eq!(
            change_for(replica, &map(11, 5, &[10])),
            Some(Change::Salvage(Assignment { incarnation: 11, ..own }))
        );
    }
}
