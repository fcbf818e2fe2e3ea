//! Simulates the users of a made-up shop. No number here comes from real data. The same seed always gives the same
//! activity.
//!
//! Users sign up at a growing rate, visit until they lose interest, and sometimes buy. A launch halfway through brings
//! a spike of signups, and users who join after the launch stay longer, so that the reports have something to show.

use fastrand::Rng;
use jiff::civil::{Date, Weekday, date};

pub const FIRST_DAY: Date = date(2026, 1, 1);
pub const DAYS: usize = 90;
/// The events for which [`Population::live`] returns a bitmap, in order.
pub const EVENTS: [&str; 4] = ["signup", "active", "cart", "purchase"];
/// The segments for which [`Population::segments`] returns a bitmap, in order.
pub const SEGMENTS: [&str; 11] = [
    "pro",
    "mobile",
    "country:US",
    "country:IN",
    "country:BR",
    "country:DE",
    "country:JP",
    "country:NG",
    "exp:control",
    "exp:offer",
    "upgraded",
];
/// For each of those countries: its share of the users, and what a purchase there costs, relative to the first.
const COUNTRIES: [(f32, f32); 6] = [(0.32, 1.0), (0.24, 0.35), (0.16, 0.5), (0.13, 1.1), (0.09, 1.2), (0.06, 0.3)];
/// The share of the users who were in the experiment, and how many of each variant's then upgraded.
const IN_EXPERIMENT: f32 = 0.1;
const UPGRADE_RATES: [f32; 2] = [0.040, 0.046];

/// 2026-02-16.
const LAUNCH_DAY: usize = 46;
/// The fraction of all users who joined before the first day.
const VETERANS: f32 = 0.2;

struct User {
    /// The probability of a visit on a weekday, before the boost that new users get.
    interest: f32,
    joined: f32,
    /// The day on which the user stops visiting for good.
    leaves: f32,
    pro: bool,
    mobile: bool,
    has_cart: bool,
    country: u8,
    spent_cents: u32,
}

pub struct Population {
    rng: Rng,
    /// For countries, prices and the experiment, none of which changes the activity.
    other_rng: Rng,
    users: Vec<User>,
    /// The number of users on the last day.
    total: usize,
}

impl Population {
    pub fn new(total: usize, seed: u64) -> Self {
        let mut population = Self {
            rng: Rng::with_seed(seed),
            other_rng: Rng::with_seed(!seed),
            users: Vec::with_capacity(total),
            total,
        };
        population.grow((total as f32 * VETERANS) as usize, -20.0, 80.0);
        population
    }

    /// Adds users until there are `size`. The median new user stays `median_stay` days, or three times that if `pro`.
    fn grow(&mut self, size: usize, joined: f32, median_stay: f32) {
        while self.users.len() < size {
            let (keenness, luck) = (self.rng.f32(), self.rng.f32());
            let pro = self.rng.f32() < 0.4 * keenness * keenness;
            let stay = median_stay * luck / (1.0 - luck) * if pro { 3.0 } else { 1.0 };
            let (interest, mobile) = (0.05 + 0.6 * keenness * keenness, self.rng.f32() < 0.6);
            let mut rest = self.other_rng.f32();
            let is_there = |(share, _): &(f32, f32)| {
                rest -= share;
                rest < 0.0
            };
            let country = COUNTRIES.iter().position(is_there).unwrap_or(0) as u8;
            self.users.push(User {
                interest,
                joined,
                leaves: joined + stay,
                pro,
                mobile,
                has_cart: false,
                country,
                spent_cents: 0,
            });
        }
    }

    /// Simulates one day, and returns a bitmap of users for each of [`EVENTS`]. Days must be simulated in order.
    pub fn live(&mut self, day: usize, date: Date) -> [Vec<u8>; 4] {
        let known = self.users.len();
        let joined_by = |end: usize| (0..end).map(signup_rate).sum::<f32>();
        let to_come = (1.0 - VETERANS) * (1.0 - joined_by(day + 1) / joined_by(DAYS));
        let (today, median_stay) = (day as f32, if day < LAUNCH_DAY { 13.0 } else { 34.0 });
        self.grow(self.total - (self.total as f32 * to_come) as usize, today, median_stay);

        let mood = if matches!(date.weekday(), Weekday::Saturday | Weekday::Sunday) { 0.72 } else { 1.0 };
        let mood = mood * (0.96 + 0.08 * self.rng.f32());
        let mut events = EVENTS.map(|_| vec![0; self.users.len().div_ceil(8)]);
        for (offset, user) in self.users.iter_mut().enumerate() {
            let signs_up = offset >= known;
            let novelty = 1.0 + 1.5 / (1.0 + today - user.joined);
            if !signs_up && (today >= user.leaves || self.rng.f32() >= user.interest * novelty * mood) {
                continue;
            }
            let fills_cart = self.rng.f32() < if user.pro { 0.3 } else { 0.2 };
            let buys = (fills_cart || user.has_cart) && self.rng.f32() < 0.3;
            user.has_cart = fills_cart && !buys;
            if buys {
                let price = 400.0 * (3.0 * self.other_rng.f32()).exp() * COUNTRIES[usize::from(user.country)].1;
                user.spent_cents += price as u32;
            }
            for (bitmap, happened) in events.iter_mut().zip([signs_up, true, fills_cart, buys]) {
                put(bitmap, offset, happened);
            }
        }
        events
    }

    /// Returns a bitmap of users for each of [`SEGMENTS`].
    pub fn segments(&mut self) -> [Vec<u8>; SEGMENTS.len()] {
        let mut segments = SEGMENTS.map(|_| vec![0; self.users.len().div_ceil(8)]);
        for (offset, user) in self.users.iter().enumerate() {
            put(&mut segments[0], offset, user.pro);
            put(&mut segments[1], offset, user.mobile);
            let [_, _, countries @ .., control, offer, upgraded] = &mut segments;
            put(&mut countries[usize::from(user.country)], offset, true);
            if self.other_rng.f32() < IN_EXPERIMENT {
                let has_offer = self.other_rng.bool();
                put(if has_offer { offer } else { control }, offset, true);
                put(upgraded, offset, self.other_rng.f32() < UPGRADE_RATES[usize::from(has_offer)]);
            }
        }
        segments
    }

    /// Returns each buyer's offset, with what they have spent in cents.
    pub fn spending(&self) -> Vec<(u64, i64)> {
        (0..)
            .zip(&self.users)
            .filter(|(_, user)| user.spent_cents > 0)
            .map(|(at, user)| (at, user.spent_cents.into()))
            .collect()
    }
}

/// Returns a day's signup rate, relative to the other days.
fn signup_rate(day: usize) -> f32 {
    let spike = day.checked_sub(LAUNCH_DAY).map_or(0.0, |since| 3.0 / ((1 + since) as f32));
    1.0 + day as f32 / 100.0 + spike
}

fn put(bitmap: &mut [u8], offset: usize, bit: bool) {
    bitmap[offset / 8] |= u8::from(bit) << (7 - offset % 8);
}
