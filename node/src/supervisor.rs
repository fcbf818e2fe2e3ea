//! Makes the node what the cluster map says it is: blank, or a replica of some shard.
//!
//! A blank node joins the shard that lists it. A replica gives up its data only when the map has retired its id or its
//! shard's incarnation, or when its folder is an older copy of what a peer has, or to be [mended](crate::mending). Being
//! absent from a map, which may be an old one, is never enough.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    map::{Assignment, ClusterMap},
    node_status::Identity,
};
use tokio::{
    task::{JoinError, JoinSet},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Timings,
    disk::Folder,
    host::Host,
    mending,
    replica::{Replica, Room, Stored},
};

const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
enum Change {
    Join(Assignment),
    /// The shard has lost its majority, and goes on from this replica's data alone.
    Salvage(Assignment),
    Retire,
}

/// Why a replica that has not failed was closed.
enum Ended {
    /// The node is stopping, or the map asks for a change.
    Interrupted,
    /// The folder is an older copy of what a peer has.
    Superseded,
    /// The state is damaged, or leaves no room for the snapshot that must replace it.
    ToBeMended,
}

fn change_for(identity: Identity, map: &ClusterMap) -> Option<Change> {
    match (identity.assignment, map.assignment_of(identity.node)) {
        (None, listed) => listed.map(Change::Join),
        (Some(own), Some(listed)) if own == listed => None,
        // Others join a salvaged shard only once it has a leader. So this folder is a copy from before the salvage.
        (Some(_), Some(listed)) if map[listed.shard].members.len() > 1 => Some(Change::Retire),
        (Some(_), Some(listed)) => Some(Change::Salvage(listed)),
        (Some(own), None) => map.retired.covers(identity.node, own.incarnation).then_some(Change::Retire),
    }
}

pub async fn run(host: &Arc<Host>, timings: Timings, stop: CancellationToken) -> Result<(), Error> {
    while !stop.is_cancelled() {
        match take_turn(host, timings, &stop).await {
            Err(error @ (Error::Io { .. } | Error::Failed { .. })) if host.folder.free_bytes() < Room::LOW_BYTES => {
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
async fn take_turn(host: &Arc<Host>, timings: Timings, stop: &CancellationToken) -> Result<(), Error> {
    let identity = *host.identity.borrow();
    host.metrics.clear_replica(identity.assignment.is_none());
    let mut maps = host.directory.watch_map();
    let map = maps.borrow_and_update().clone();
    let change = map.and_then(|map| Some((change_for(identity, &map)?, map)));
    let changed = match (change, identity.assignment) {
        (Some((Change::Join(assignment), map)), _) => {
            tracing::info!(shard = assignment.shard.number(), "joining a shard");
            on_disk(host, move |folder| folder.join(identity.node, assignment, &map)).await?
        }
        (Some((Change::Salvage(assignment), map)), _) => {
            tracing::warn!(shard = assignment.shard.number(), "the shard goes on from this replica's data alone");
            on_disk(host, move |folder| folder.write_map(&map)).await?;
            Stored::make_sole_voter(host.folder.clone(), identity.node, &host.config).await?;
            on_disk(host, move |folder| folder.write_identity(Identity { assignment: Some(assignment), ..identity }))
                .await?
        }
        (Some((Change::Retire, _)), _) => {
            tracing::info!("the cluster no longer needs this node's data; it is blank again");
            become_blank(host).await?
        }
        (None, Some(assignment)) => match serve_unless_damaged(host, identity, assignment, timings, stop).await? {
            Ended::Interrupted => return Ok(()),
            Ended::Superseded => {
                tracing::warn!("a peer has all that the older copy has; this node drops it, to return as a learner");
                host.note_missed();
                become_blank(host).await?
            }
            Ended::ToBeMended => {
                let last = Stored::last_logged(host.folder.clone(), identity.node, &host.config).await?;
                let may_drop = mending::may_drop_data(host, identity.node, assignment.shard, last);
                if stop.run_until_cancelled(may_drop).await != Some(true) {
                    return Ok(());
                }
                tracing::warn!("the shard can spare this replica; it drops its data, to be mended as a learner");
                host.note_missed();
                become_blank(host).await?
            }
        },
        (None, None) => {
            stop.run_until_cancelled(maps.changed()).await;
            return Ok(());
        }
    };
    host.identity.send_replace(changed);
    Ok(())
}

/// Empties the folder. Under its new id, the node is bound by nothing that it has promised.
async fn become_blank(host: &Host) -> Result<Identity, Error> {
    let new_id = host.config.environment.random.id();
    let blank = on_disk(host, move |folder| folder.reset(new_id)).await?;
    host.directory.forget();
    host.publish(None);
    Ok(blank)
}

/// Damage that stops a replica stops the node only if there is no peer to mend it from.
async fn serve_unless_damaged(
    host: &Arc<Host>,
    identity: Identity,
    assignment: Assignment,
    timings: Timings,
    stop: &CancellationToken,
) -> Result<Ended, Error> {
    let has_peers = || mending::has_peers(host, assignment.shard);
    let mut ended = serve(host, identity, assignment, timings, true, stop).await;
    // The replay has met the impasse before Raft could start. The peers may need this replica's vote to mend it.
    if matches!(ended, Err(Error::WriteNeedsSegment(_))) && has_peers() {
        ended = serve(host, identity, assignment, timings, false, stop).await;
    }
    match ended {
        Err(error) if error.is_damaged_state() && has_peers() => {
            tracing::error!(damage = %error.cause_alone(), "this replica cannot go on until its peers have mended it");
            host.publish(None);
            Ok(Ended::ToBeMended)
        }
        ended => ended,
    }
}

async fn serve(
    host: &Arc<Host>,
    identity: Identity,
    assignment: Assignment,
    timings: Timings,
    replays: bool,
    stop: &CancellationToken,
) -> Result<Ended, Error> {
    let opening = Replica::open(host, identity.node, assignment, timings, replays);
    let Some((replica, mut tasks)) = stop.run_until_cancelled(opening).await.transpose()? else {
        return Ok(Ended::Interrupted);
    };
    let replica = Arc::new(replica);
    host.publish(Some(replica.clone()));
    let ended = tokio::select! {
        error = replica.failure() => Err(error),
        never = replica.endure_while_replicated(host, assignment.shard) => match never {},
        panic = first_panic(&mut tasks) => Err(panic.into()),
        () = host.directory.follow(&[]) => Ok(Ended::Interrupted),
        () = replica.witness.superseded() => Ok(Ended::Superseded),
        () = mending::until_due(host, &replica, assignment.shard) => {
            replica.voters.hand_over().await;
            Ok(Ended::ToBeMended)
        }
        () = keep_map_until_change(host, identity) => Ok(Ended::Interrupted),
        () = stop.cancelled() => {
            replica.voters.hand_over().await;
            Ok(Ended::Interrupted)
        }
    };
    host.publish(None);
    tasks.shutdown().await;
    replica.close().await;
    ended
}

/// Waits for one of the tasks to panic. Some of them end by themselves, once their work is done.
async fn first_panic(tasks: &mut JoinSet<()>) -> JoinError {
    loop {
        match tasks.join_next().await {
            Some(Ok(())) => {}
            Some(Err(panic)) => return panic,
            None => std::future::pending().await,
        }
    }
}

/// Writes each new map to disk, and returns when one asks for a change to this node.
async fn keep_map_until_change(host: &Arc<Host>, identity: Identity) {
    let mut maps = host.directory.watch_map();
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
    host.config.environment.threads.blocking(move || work(&folder)).await
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::{map::Member, testing::map_of};
    use bitshard_core::{ClusterId, FeatureLevel, Incarnation, NodeId, ShardId};

    use super::*;

    #[test]
    fn a_replica_gives_up_its_data_only_when_it_is_retired() {
        let own = Assignment { cluster: ClusterId(7), shard: ShardId::FIRST, incarnation: Incarnation(10) };
        let [blank, replica] = [None, Some(own)].map(|assignment| Identity { node: NodeId(5), assignment });
        let map = |incarnation, id, retired: &[u64]| {
            let mut map = map_of(1, 1, FeatureLevel::ONE);
            (map.shards[0].incarnation, map.shards[0].members[0].id) = (Incarnation(incarnation), NodeId(id));
            retired.iter().for_each(|&id| map.retired.add_node(NodeId(id)));
            map
        };
        assert_eq!(change_for(blank, &map(10, 5, &[])), Some(Change::Join(own)));
        assert_eq!(change_for(blank, &map(10, 6, &[])), None);
        assert_eq!(change_for(replica, &map(10, 5, &[])), None);
        assert_eq!(change_for(replica, &map(11, 6, &[9])), None);
        assert_eq!(change_for(replica, &map(11, 6, &[10])), Some(Change::Retire));
        assert_eq!(change_for(replica, &map(10, 6, &[5])), Some(Change::Retire));
        assert_eq!(
            change_for(replica, &map(11, 5, &[10])),
            Some(Change::Salvage(Assignment { incarnation: Incarnation(11), ..own }))
        );
        let mut regrown = map(11, 5, &[10]);
        regrown.shards[0].members.push(Member { id: NodeId(6), address: "other:1".into() });
        assert_eq!(change_for(replica, &regrown), Some(Change::Retire));
    }
}
