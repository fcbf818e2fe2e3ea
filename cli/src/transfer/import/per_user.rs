//! Each user's latest property or number, and their totals, in bounded memory.
//!
//! Facts gather in a buffer. A full one is sorted, and each user's facts become one. If that frees too little, the buffer
//! goes to a temporary file, a *run*. In the end the runs are merged. Of two facts with one time, the later in the files wins.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    iter, mem,
};

use anyhow::{Context, Result};

/// That many facts take 64 MiB, and half as much again while they are sorted.
const BUFFERED_FACTS: usize = 1 << 21;
/// The most runs that are open at once.
const RUNS: usize = 128;
const TEMPORARY: &str = "cannot use a temporary file (TMPDIR says where they go)";

/// What one row says of one user, or what all their rows say together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fact {
    /// The index of the property or the number.
    pub target: u32,
    pub offset: u32,
    /// The row's time in microseconds, or [`Self::TERM`].
    pub time: i64,
    pub value: i128,
}

impl Fact {
    /// The time of a fact that adds to the others, rather than replace them.
    pub const TERM: i64 = i64::MIN;

    fn subject(&self) -> (u32, u32) {
        (self.target, self.offset)
    }

    /// Takes in a fact about the same subject that comes later in the files. A sum stays out of any key's range once it has
    /// overflowed.
    fn absorb(&mut self, later: Self) {
        if self.time == Self::TERM {
            let sum =
                self.value.checked_add(later.value).filter(|_| self.value != i128::MAX && later.value != i128::MAX);
            self.value = sum.unwrap_or(i128::MAX);
        } else if later.time >= self.time {
            *self = later;
        }
    }

    fn write_to(self, run: &mut impl Write) -> io::Result<()> {
        let subject = u64::from(self.target) << 32 | u64::from(self.offset);
        run.write_all(
            [i128::from(self.time) << 64 | i128::from(subject), self.value].map(i128::to_le_bytes).as_flattened(),
        )
    }

    fn read_from(run: &mut impl BufRead) -> io::Result<Option<Self>> {
        if run.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut halves = [[0; 16]; 2];
        run.read_exact(halves.as_flattened_mut())?;
        let [head, value] = halves.map(i128::from_le_bytes);
        Ok(Some(Self { target: (head >> 32) as u32, offset: head as u32, time: (head >> 64) as i64, value }))
    }
}

pub struct Facts {
    buffer: Vec<Fact>,
    capacity: usize,
    /// The earliest first.
    runs: Vec<File>,
}

type Source = Box<dyn Iterator<Item = io::Result<Fact>> + Send>;

impl Default for Facts {
    fn default() -> Self {
        Self { buffer: Vec::new(), capacity: BUFFERED_FACTS, runs: Vec::new() }
    }
}

impl Facts {
    pub fn add(&mut self, fact: Fact) -> Result<()> {
        if self.buffer.len() == self.capacity {
            self.reduce();
            if self.buffer.len() > self.capacity / 2 {
                let runs = if self.runs.len() == RUNS { mem::take(&mut self.runs) } else { Vec::new() };
                self.runs.push(write_run(merge(runs, mem::take(&mut self.buffer))).context(TEMPORARY)?);
            }
        }
        self.buffer.push(fact);
        Ok(())
    }

    /// Yields one fact for each subject, in the order of the targets and then of the offsets.
    pub fn finish(mut self) -> impl Iterator<Item = Result<Fact>> + Send {
        self.reduce();
        merge(self.runs, self.buffer).map(|fact| fact.context(TEMPORARY))
    }

    fn reduce(&mut self) {
        self.buffer.sort_by_key(Fact::subject);
        self.buffer.dedup_by(|later, kept| (later.subject() == kept.subject()).then(|| kept.absorb(*later)).is_some());
    }
}

fn write_run(mut facts: impl Iterator<Item = io::Result<Fact>>) -> io::Result<File> {
    let mut run = BufWriter::new(tempfile::tempfile()?);
    facts.try_for_each(|fact| fact?.write_to(&mut run))?;
    let mut run = run.into_inner()?;
    run.rewind().map(|()| run)
}

/// Each run, and `latest`, is sorted and has a subject once.
fn merge(runs: Vec<File>, latest: Vec<Fact>) -> impl Iterator<Item = io::Result<Fact>> + Send {
    let read =
        |mut run: BufReader<File>| Box::new(iter::from_fn(move || Fact::read_from(&mut run).transpose())) as Source;
    let mut sources = Vec::from_iter(runs.into_iter().map(BufReader::new).map(read));
    sources.push(Box::new(latest.into_iter().map(Ok)));
    let mut merger = Merger { taken: (0..sources.len()).collect(), sources, heads: BinaryHeap::new() };
    iter::from_fn(move || merger.next().transpose())
}

/// A fact's subject, its source, its time and its value. Of one subject's facts, the earliest source's sorts first.
type Head = ((u32, u32), usize, i64, i128);

struct Merger {
    sources: Vec<Source>,
    heads: BinaryHeap<Reverse<Head>>,
    /// The sources whose next fact is not among the heads.
    taken: Vec<usize>,
}

impl Merger {
    fn next(&mut self) -> io::Result<Option<Fact>> {
        for source in self.taken.drain(..) {
            let fact = self.sources[source].next().transpose()?;
            self.heads.extend(fact.map(|fact| Reverse((fact.subject(), source, fact.time, fact.value))));
        }
        let mut merged = None::<Fact>;
        while let Some(&Reverse((subject @ (target, offset), source, time, value))) = self.heads.peek()
            && merged.is_none_or(|merged| merged.subject() == subject)
        {
            self.heads.pop();
            self.taken.push(source);
            let fact = Fact { target, offset, time, value };
            match &mut merged {
                Some(merged) => merged.absorb(fact),
                None => merged = Some(fact),
            }
        }
        Ok(merged)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_result_does_not_depend_on_how_much_fits_in_memory() {
        for capacity in [4, 64, 10_000] {
            let mut random = fastrand::Rng::with_seed(1);
            let (mut facts, mut expected) = (Facts { capacity, ..Facts::default() }, BTreeMap::new());
            for _ in 0..3_000 {
                let (target, offset, value) = (random.u32(..2), u32::MAX - random.u32(..50), random.i128(-99..99));
                let time = if target == 0 { Fact::TERM } else { random.i64(-3..3) };
                facts.add(Fact { target, offset, time, value }).unwrap();
                let kept = expected.entry((target, offset)).or_insert((time, 0));
                *kept = if target == 0 {
                    (time, kept.1 + value)
                } else if time >= kept.0 {
                    (time, value)
                } else {
                    *kept
                };
            }
            assert!(facts.runs.len() <= RUNS && facts.runs.is_empty() == (capacity == 10_000));
            let found = facts.finish().map(Result::unwrap).map(|fact| (fact.subject(), (fact.time, fact.value)));
            assert!(found.eq(expected), "{capacity}");
        }
    }
}
