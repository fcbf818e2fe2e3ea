//! The same queries again and again while their keys change, which is when caches answer.

use bitshard_tests::Value;
use fastrand::Rng;

use super::{Clients, Members};

const KEYS: usize = 12;

#[tokio::test]
async fn repeated_queries_follow_every_change() {
    let (mut clients, mut random) = (Clients::open().await, Rng::with_seed(1));
    let keys: Vec<String> = (0..KEYS).map(|day| format!("day:{day:02}")).collect();
    // Dense enough that shards combine their keys before they send them, and that an intersection has members.
    let mut sets: Vec<Members> = keys.iter().map(|_| (0..600).filter(|_| random.u8(..10) > 0).collect()).collect();
    clients.load(keys.iter().cloned().zip(sets.clone())).await;

    for _ in 0..150 {
        // Mostly today's key, as in life.
        let (day, member) = (if random.u8(..4) > 0 { KEYS - 1 } else { random.usize(..KEYS) }, random.u64(..700));
        let (key, set) = (&keys[day], &mut sets[day]);
        let change = match random.u8(..40) {
            0 => format!("DEL {key}"),
            1 => format!("PEXPIRE {key} 1"),
            _ if set.remove(&member) => format!("SETBIT {key} {member} 0"),
            _ => set.insert(member).then(|| format!("SETBIT {key} {member} 1")).unwrap(),
        };
        clients.resp.run(&change).await.int();
        if !change.starts_with("SETBIT") {
            set.clear();
            bitshard_tests::wait_until("the key to go", async || {
                clients.resp.run(&format!("EXISTS {key}")).await == Value::Int(0)
            })
            .await;
        }

        let count = |holds: &dyn Fn(Vec<bool>) -> bool| {
            (0..700).filter(|member| holds(sets.iter().map(|set| set.contains(member)).collect())).count() as u64
        };
        let days_in = |days: &[bool]| days.iter().filter(|&&day| day).count();
        assert_eq!(clients.count(&keys.join(" | ")).await, count(&|days| days_in(&days) > 0));
        assert_eq!(clients.count(&keys[3..].join(" & ")).await, count(&|days| days_in(&days[3..]) == KEYS - 3));
        assert_eq!(clients.count(&keys.join(" ^ ")).await, count(&|days| days_in(&days) % 2 == 1));
        let new_today = format!("{} & ~any({})", keys[KEYS - 1], keys[..KEYS - 1].join(", "));
        assert_eq!(clients.count(&new_today).await, count(&|days| days[KEYS - 1] && days_in(&days) == 1));
        let stored = clients.resp.run_all([format!("BITOP XOR odd {}", keys.join(" ")), "BITCOUNT odd".into()]).await;
        assert_eq!(stored[1].int() as u64, count(&|days| days_in(&days) % 2 == 1));
    }
    let metric = async |name: &str| clients.router.http.metric(&format!("bitshard_node_cache_{name}_total"), &[]).await;
    assert!(metric("hits").await > 4.0 * metric("misses").await);
}
