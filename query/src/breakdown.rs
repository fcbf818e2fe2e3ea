//! Answering for each group of a breakdown. The groups are the bitmaps that match a glob.
//!
//! The builder repeats a program's outputs for each group, and intersects them with it. That is right for every question
//! here, since each counts users one by one.

use std::cmp::Reverse;

use bitshard_core::{
    measure::{Figures, Measured},
    request::Counts,
    v1::{self, name::Form},
};
use bytes::Bytes;

#[derive(Clone, Debug)]
pub struct By {
    pub glob: Bytes,
    /// Keeps only so many groups: the largest, in descending order. 0 keeps all, in the order of their keys.
    pub limit: u32,
}

impl By {
    pub fn of(breakdown: &Option<v1::Breakdown>) -> Option<Self> {
        breakdown.as_ref().map(|by| Self { glob: by.pattern.clone().into(), limit: by.limit })
    }
}

/// A response that can hold one like itself for each group.
pub trait Grouped: Sized {
    fn set_groups(&mut self, groups: Vec<(Bytes, Self)>, omitted: u32);

    /// Takes out the groups with their keys, and returns how many the limit has left out too.
    fn take_groups(&mut self) -> (Vec<(Bytes, Self)>, u32);
}

macro_rules! grouped {
    ($($response:ident),*) => {$(
        impl Grouped for v1::$response {
            fn set_groups(&mut self, groups: Vec<(Bytes, Self)>, omitted: u32) {
                self.groups = groups.into_iter().map(|(key, group)| Self { group: Some(name(Some(key))), ..group }).collect();
                self.omitted_groups = omitted;
            }

            fn take_groups(&mut self) -> (Vec<(Bytes, Self)>, u32) {
                let with_key = |mut group: Self| (group.group.take().and_then(bytes_of).unwrap_or_default(), group);
                (std::mem::take(&mut self.groups).into_iter().map(with_key).collect(), self.omitted_groups)
            }
        }
    )*};
}
grouped!(
    QueryCountResponse,
    NumberStatsResponse,
    ActivesResponse,
    RetentionResponse,
    FunnelResponse,
    OverlapResponse,
    LifecycleResponse,
    FrequencyResponse,
    ExperimentResponse
);

pub fn name(name: Option<Bytes>) -> v1::Name {
    let binary = |error: std::string::FromUtf8Error| Form::Binary(error.into_bytes().into());
    v1::Name { form: name.map(|name| String::from_utf8(name.into()).map_or_else(binary, Form::Text)) }
}

pub fn bytes_of(name: v1::Name) -> Option<Bytes> {
    name.form.map(|form| match form {
        Form::Text(text) => text.into(),
        Form::Binary(bytes) => bytes,
    })
}

/// Has `respond` answer for everybody, and for each group that the limit keeps. A group's size is the sum of its counts.
pub fn break_down<R: Grouped>(mut all: Counts, limit: u32, respond: impl Fn(Counts) -> R) -> R {
    let (keys, counts, figures) =
        (std::mem::take(&mut all.groups), std::mem::take(&mut all.counts), std::mem::take(&mut all.figures));
    let parts = keys.len() + 1;
    let figures_of = |part| Figures {
        scale: figures.scale,
        measured: Measured { totals: share(&figures.measured.totals, part, parts).to_vec(), ..Measured::default() },
        percentiles: share(&figures.percentiles, part, parts).to_vec(),
        names: Vec::new(),
    };
    let mut groups = Vec::from_iter(keys.into_iter().zip(1..));
    if limit > 0 {
        groups.sort_by_cached_key(|&(_, part)| Reverse(share(&counts, part, parts).iter().sum::<u64>()));
        groups.truncate(limit as usize);
    }
    let omitted = (parts - 1 - groups.len()) as u32;
    let of_group = |(key, part)| {
        (
            key,
            respond(Counts { figures: figures_of(part), ..Counts::unexplained(share(&counts, part, parts).to_vec()) }),
        )
    };
    let mut response = respond(Counts { counts: share(&counts, 0, parts).to_vec(), figures: figures_of(0), ..all });
    response.set_groups(groups.into_iter().map(of_group).collect(), omitted);
    response
}

/// Returns one of a list's equal parts.
fn share<T>(items: &[T], part: usize, parts: usize) -> &[T] {
    let width = items.len() / parts;
    &items[part * width..][..width]
}
