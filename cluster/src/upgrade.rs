//! Which nodes keep a cluster from a feature level.
//!
//! A level rises only when every node on the map has answered that it allows the level. That includes the nodes that
//! the layout wants but that have not joined yet, since they could not join afterwards. A node that is still loading
//! its data does not count, because its operator will want to go back if the new program cannot load it.

use bitshard_core::FeatureLevel;

use crate::{Survey, map::ClusterMap};

/// The most addresses that one list in a message names. The message may travel in a gRPC header.
const NAMED_ADDRESSES: usize = 20;

/// Returns the highest level that every node on the map allows, or `None` if one is silent or still loading.
pub fn allowed_level(map: &ClusterMap, survey: &Survey) -> Option<FeatureLevel> {
    let allowed = |address: &String| Some(survey.answer(address).ok().filter(|node| !node.is_loading())?.max_level);
    map.addresses().into_iter().map(allowed).min()?
}

/// Tells an operator what to do so that the cluster can reach a level. Returns `None` if no node stands in the way.
pub fn remedy(map: &ClusterMap, survey: &Survey, level: FeatureLevel) -> Option<String> {
    let (mut old, mut held_back, mut silent, mut loading) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for address in map.addresses() {
        match survey.answer(address) {
            Ok(node) if node.max_level >= level => loading.extend(node.is_loading().then_some(&**address)),
            Ok(node) if node.is_held_back => held_back.push(&**address),
            Ok(_) => old.push(&**address),
            Err(_) => silent.push(&**address),
        }
    }
    let steps =
        [("upgrade", old), ("raise --max-feature-level on", held_back), ("bring back", silent), ("wait for", loading)];
    let steps = steps.iter().filter(|(_, addresses)| !addresses.is_empty());
    let steps: Vec<String> = steps.map(|(step, addresses)| format!("{step} {}", list(addresses))).collect();
    (!steps.is_empty()).then(|| steps.join("; "))
}

fn list(addresses: &[&str]) -> String {
    let (named, rest) = addresses.split_at(addresses.len().min(NAMED_ADDRESSES));
    if rest.is_empty() { named.join(", ") } else { format!("{} and {} more", named.join(", "), rest.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{healthy_survey, map_of};

    #[test]
    fn every_node_must_answer_and_allow_the_level() {
        let mut map = map_of(2, 3, FeatureLevel::ONE);
        let mut survey = healthy_survey(&map);
        assert_eq!(allowed_level(&map, &survey), Some(FeatureLevel::LATEST));
        assert_eq!(remedy(&map, &survey, FeatureLevel::TWO), None);

        survey.edit("s0:1", |node| node.max_level = FeatureLevel::ONE);
        survey.edit("s1:0", |node| node.max_level = FeatureLevel::ONE);
        survey.edit("s1:2", |node| (node.max_level, node.is_held_back) = (FeatureLevel::ONE, true));
        assert_eq!(allowed_level(&map, &survey), Some(FeatureLevel::ONE));

        map.wanted.shards.push(vec!["new:1".into()]);
        assert_eq!(allowed_level(&map, &survey), None);
        assert_eq!(
            remedy(&map, &survey, FeatureLevel::TWO).unwrap(),
            "upgrade s0:1, s1:0; raise --max-feature-level on s1:2; bring back new:1"
        );
    }

    #[test]
    fn a_node_must_have_loaded_its_data() {
        let map = map_of(2, 1, FeatureLevel::ONE);
        let mut survey = healthy_survey(&map);
        survey.edit("s1:0", |node| node.replica = None);
        assert_eq!(allowed_level(&map, &survey), None);
        assert_eq!(remedy(&map, &survey, FeatureLevel::TWO).unwrap(), "wait for s1:0");
    }

    #[test]
    fn a_long_list_is_cut_short() {
        let map = map_of(10, 3, FeatureLevel::ONE);
        assert!(remedy(&map, &Survey::default(), FeatureLevel::TWO).unwrap().ends_with("s6:1 and 10 more"));
    }
}
