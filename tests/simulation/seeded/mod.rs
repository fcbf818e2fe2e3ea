//! Runs that draw everything from a seed. `docs/testing.md` says how to run more of them, and how to replay one.
//!
//! Each seed runs in a process of its own, because tokio counts its runtimes in a global, and seeds them with that count.

mod faults;
mod paths;
mod run;

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    panic,
    process::{self, Command, Stdio},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use bitshard_tests::Hooks;

/// Tells this program that it is the process of one seed.
const CHILD: &str = "SIMULATED_SEED";
const REPORT_MARK: &str = "report: ";
/// Only a task that spins without waiting takes this long, in real time.
const WATCHDOG: Duration = Duration::from_secs(300);

/// A hash of a run's traffic, and how often each thing happened in it.
type Report = (u64, BTreeMap<String, u64>);

/// Runs one seed in this process, prints its report, and exits.
fn be_child(seed: u64) -> ! {
    // Tokio would hide the panic of a task.
    panic::set_hook(Box::new(|panic| {
        let (host, time) = crate::world::whose_turn();
        println!("at {} ms, host {host} {panic}", time.as_millis());
        process::exit(1);
    }));
    thread::spawn(|| {
        thread::sleep(WATCHDOG);
        panic!("simulated time stands still");
    });
    paths::start_counting(env::var_os("LOG").is_some());
    let (history, trace) = run::run(seed);
    if let Err(verdict) = history.check() {
        println!("{verdict}");
        process::exit(1);
    }
    let counts: BTreeMap<_, _> = history.tally().into_iter().chain(paths::counts()).collect();
    println!("\n{REPORT_MARK}{}", serde_json::json!((trace, counts)));
    process::exit(0);
}

/// Returns the seed's report, or what went wrong.
fn run_child(seed: u64, hooks: Option<&Hooks>) -> Result<Report, String> {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "seeded::seeds_run_clean", "--nocapture"]).env(CHILD, seed.to_string());
    let output = child.envs(hooks.map(Hooks::variable)).stderr(Stdio::inherit()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    let report = said.lines().find_map(|line| line.strip_prefix(REPORT_MARK));
    report.map(|report| serde_json::from_str(report).unwrap()).ok_or_else(|| format!("{}: {said}", output.status))
}

/// Runs seeds on every core, until `goes_on` says no.
fn run_children(
    seeds: Range<u64>,
    hooks: Option<&Hooks>,
    goes_on: impl FnMut(u64, Result<Report, String>) -> bool + Send,
) {
    let shared = Mutex::new((seeds, goes_on));
    let next_seed = || shared.lock().unwrap().0.next();
    let work = || {
        while let Some(seed) = next_seed() {
            let result = run_child(seed, hooks);
            let (seeds, goes_on) = &mut *shared.lock().unwrap();
            if !goes_on(seed, result) {
                *seeds = 0..0;
            }
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work)));
}

fn chosen_seeds(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = env::var("SEEDS") else { return default };
    let bounds = seeds.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("SEEDS is a range, such as 0..100")
}

/// How often each thing has happened, and in how many seeds.
type Totals = BTreeMap<String, (u64, u64)>;

/// Runs seeds until they end or `is_enough` says so, and requires them to run clean.
fn survey(seeds: Range<u64>, is_enough: impl Fn(u64, &Totals) -> bool + Sync) -> Totals {
    let (start, mut totals, mut failed, mut count) = (Instant::now(), Totals::new(), Vec::new(), 0);
    run_children(seeds, None, |seed, result| {
        count += 1;
        match result {
            Ok((_, counts)) => counts.into_iter().for_each(|(what, count)| {
                let (times, seeds) = totals.entry(what).or_default();
                (*times, *seeds) = (*times + count, *seeds + 1);
            }),
            Err(trouble) => {
                println!("seed {seed} has failed. SEEDS={seed}..{} LOG=1 replays it.\n{trouble}", seed + 1);
                failed.push(seed);
            }
        }
        !is_enough(count, &totals)
    });
    println!("{:>10} {:>6}", "times", "seeds");
    totals.iter().for_each(|(what, (times, seeds))| println!("{times:>10} {seeds:>6}  {what}"));
    println!("{count} seeds, at {:.0} an hour", count as f64 * 3600.0 / start.elapsed().as_secs_f64());
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    totals
}

#[test]
fn seeds_run_clean() {
    if let Ok(seed) = env::var(CHILD) {
        be_child(seed.parse().unwrap());
    }
    survey(chosen_seeds(0..8), |_, _| false);
}

#[test]
#[ignore = "takes minutes"]
fn more_seeds_reach_every_rare_path() {
    let missed = |totals: &Totals| -> Vec<_> {
        paths::RARE_PATHS.iter().filter(|(name, _)| !totals.contains_key(*name)).collect()
    };
    let missed = missed(&survey(8..1500, |count, totals| count >= 100 && missed(totals).is_empty()));
    assert!(missed.is_empty(), "no seed has reached {missed:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_seed_replays_exactly() {
    let [first, again, other] = [1, 1, 2].map(|seed| run_child(seed, None).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.0, other.0);
}

#[test]
#[ignore = "takes minutes"]
fn the_checker_catches_each_planted_bug() {
    let of_transactions =
        ["unsynced-decisions", "ignore-locks", "skip-second-check", "freeze-locked-slots", "forget-outcomes"];
    for bug in of_transactions.into_iter().chain(["no-deduplication"]) {
        let (hooks, mut catches) = (Hooks::default(), Vec::new());
        hooks.sabotage(bug);
        run_children(0..500, Some(&hooks), |seed, result| {
            catches.extend(result.is_err_and(|trouble| trouble.contains("not serializable")).then_some(seed));
            catches.is_empty()
        });
        let first = catches.iter().min().unwrap_or_else(|| panic!("{bug} went unnoticed"));
        println!("{bug}: caught by seed {first}");
    }
}
