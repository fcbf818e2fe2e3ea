//! Finding a cluster from some of its nodes: those that the operator listed, and those on the newest map among them.

use super::ApplyError;
use crate::{Detail, Peers, Survey, map::ClusterMap};

pub struct Discovery {
    pub survey: Survey,
    /// `None` if every node that answered is blank.
    pub map: Option<ClusterMap>,
}

/// Returns the newest map that these nodes lead to, with a survey of all its nodes.
pub async fn find_cluster(peers: &Peers, nodes: &[String]) -> Result<(ClusterMap, Survey), ApplyError> {
    let Discovery { mut survey, map } = discover(peers, nodes, false).await?;
    let silence = nodes.iter().find_map(|address| survey.at(address).err());
    let map = map.ok_or(ApplyError::NoCluster(silence.unwrap_or("the nodes are blank; run `cluster apply`".into())))?;
    survey.extend_until(peers, survey.unasked(map.addresses()), Detail::default(), |_| false).await;
    Ok((map, survey))
}

pub async fn discover(peers: &Peers, listed: &[String], slot_sizes: bool) -> Result<Discovery, ApplyError> {
    let (mut survey, mut unasked) = (Survey::default(), listed.to_vec());
    loop {
        survey.extend_until(peers, unasked, Detail { map: true, slot_sizes }, |_| false).await;
        if let Some((address, cause)) = survey.first_unauthenticated() {
            return Err(ApplyError::Refused { address: address.clone(), cause: cause.clone() });
        }
        let map = newest_map(&survey, listed)?;
        let unfound = map.iter().flat_map(|map| map.members()).filter(|member| survey.find(member.id).is_none());
        unasked = survey.unasked(unfound.map(|member| &member.address));
        if unasked.is_empty() {
            return Ok(Discovery { map: map.cloned(), survey });
        }
    }
}

/// The listed nodes must all be of one cluster. Another cluster may well have taken over an address on the map.
fn newest_map<'a>(survey: &'a Survey, listed: &[String]) -> Result<Option<&'a ClusterMap>, ApplyError> {
    let mut of_listed = survey.maps().filter(|(address, _)| listed.contains(address));
    let Some((first_address, first)) = of_listed.next() else { return Ok(None) };
    if let Some((other_address, _)) = of_listed.find(|(_, other)| other.cluster != first.cluster) {
        return Err(ApplyError::TwoClusters(first_address.clone(), other_address.clone()));
    }
    let maps = survey.maps().map(|(_, map)| map).filter(|map| map.cluster == first.cluster);
    Ok(maps.max_by_key(|map| (map.epoch, map.lowest_level())))
}
