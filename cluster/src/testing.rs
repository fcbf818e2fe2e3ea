//! Maps and surveys for the unit tests of decisions, in this crate and in the node's controller.

use bitshard_core::{ClusterId, FeatureLevel, Incarnation, NodeId};

use crate::{
    Survey,
    layout::place,
    map::{ClusterMap, Layout, Member, ShardInfo},
    node_status::{Identity, Membership, NodeStatus, ReplicaStatus},
};

/// Returns the map of a cluster that has its wanted layout. Replica R of shard S has the address `sS:R`.
pub fn map_of(shards: u64, replicas: u64, level: FeatureLevel) -> ClusterMap {
    let shard = |shard: u64| {
        let member =
            |replica| Member { id: NodeId(100 + 10 * shard + replica), address: format!("s{shard}:{replica}") };
        let members = (0..replicas).map(member).collect();
        ShardInfo { incarnation: Incarnation(1 + shard), members, founded: true, level }
    };
    let shards: Vec<ShardInfo> = (0..shards).map(shard).collect();
    let addresses = |info: &ShardInfo| info.members.iter().map(|member| member.address.clone()).collect();
    let wanted = Layout { shards: shards.iter().map(addresses).collect(), owners: place(shards.len()) };
    let (owners, retired) = (wanted.owners.clone(), Default::default());
    ClusterMap {
        cluster: ClusterId(7),
        epoch: 1,
        shards,
        owners,
        wanted,
        moving: None,
        retired,
        level,
        last_backup: None,
        spread: Default::default(),
    }
}

/// Returns the status of a blank node of this release.
pub fn blank_node(id: u64) -> NodeStatus {
    NodeStatus {
        identity: Identity { node: NodeId(id), assignment: None },
        advertised: None,
        version: env!("CARGO_PKG_VERSION").into(),
        max_level: FeatureLevel::LATEST,
        is_held_back: false,
        map_epoch: 0,
        map: None,
        replica: None,
        obstacle: None,
    }
}

/// Returns a survey in which every member answers and votes, and the first member of each shard leads.
pub fn healthy_survey(map: &ClusterMap) -> Survey {
    let mut survey = Survey::default();
    for info in &map.shards {
        for (place, member) in info.members.iter().enumerate() {
            let replica = ReplicaStatus {
                leading: place == 0,
                term: 1,
                last_log: None,
                applied_index: 0,
                membership: Membership::of_voters(info.members.iter().map(|member| member.id).collect()),
                slots: 0,
                keys: 0,
                data_bytes: 0,
                heap_bytes: 0,
                max_memory_bytes: 0,
                max_data_bytes: 0,
                fixed: None,
                disk: None,
                damage: None,
                disk_bytes: 0,
                disk_full: false,
                slot_bytes: Vec::new(),
                slot_keys: Vec::new(),
                founded: true,
                feature_level: info.level,
                transactions: None,
            };
            let identity = Identity { node: member.id, assignment: map.assignment_of(member.id) };
            let node = NodeStatus { identity, map_epoch: map.epoch, replica: Some(replica), ..blank_node(0) };
            survey.insert(&member.address, Ok(node));
        }
    }
    survey
}

impl Survey {
    /// Changes what the node at an address said. It must have answered.
    pub fn edit(&mut self, address: &str, edit: impl FnOnce(&mut NodeStatus)) {
        let mut node = self.at(address).expect("the node has answered").clone();
        edit(&mut node);
        self.insert(address, Ok(node));
    }

    /// Changes what the replica at an address said. It must have loaded its data.
    pub fn edit_replica(&mut self, address: &str, edit: impl FnOnce(&mut ReplicaStatus)) {
        self.edit(address, |node| edit(node.replica.as_mut().expect("the node is a replica")));
    }
}
