//! Following the files of credentials and certificates while the process runs.
//!
//! The files are read again every second, which works on any file system and however they are replaced. A change takes
//! effect once two looks in a row have found the same, so a file that is being written is passed over. Files that
//! belong together take effect together. If they cannot be used, the values in use stay, and the log says why, once.

use std::{thread, time::Duration};

use anyhow::{Context, Result};

use super::input::Input;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Calls `apply` with the inputs whenever they have changed. If `apply` fails, it must have changed nothing.
pub fn follow<I>(inputs: I, mut apply: impl FnMut(&I) -> Result<()> + Send + 'static) -> Result<()>
where
    I: AsRef<[Input]> + AsMut<[Input]> + Clone + PartialEq + Send + 'static,
{
    let files = inputs.as_ref().iter().filter(|input| input.can_change());
    let files = files.map(|input| &*input.origin).collect::<Vec<_>>().join(", ");
    if files.is_empty() {
        return Ok(());
    }
    let mut follower = Follower::new(inputs);
    let keep_looking = move || {
        loop {
            thread::sleep(LOOK_EVERY);
            let mut found = follower.in_use.clone();
            let read = found.as_mut().iter_mut().try_for_each(|input| input.read_again().map(|again| *input = again));
            match follower.look(read.map(|()| found).map_err(describe), |found| apply(found).map_err(describe)) {
                None => {}
                Some(Ok(())) => tracing::info!(files, "reloaded"),
                Some(Err(cause)) => tracing::warn!(cause, "cannot reload; the values in use stay"),
            }
        }
    };
    // A thread, because a file system can block for any time.
    thread::Builder::new().name("reload".into()).spawn(keep_looking).map(drop).context("cannot start a thread")
}

fn describe(error: anyhow::Error) -> String {
    format!("{error:#}")
}

/// Decides when to apply what the files hold, and what to log.
struct Follower<T> {
    in_use: T,
    last_found: Result<T, String>,
    is_reported: bool,
}

impl<T: Clone + PartialEq> Follower<T> {
    fn new(in_use: T) -> Self {
        Self { last_found: Ok(in_use.clone()), in_use, is_reported: false }
    }

    /// Takes in one look at the files, and returns an outcome if it is news. What was refused is tried again at each
    /// look, because a certificate can become valid with time.
    fn look(
        &mut self,
        found: Result<T, String>,
        apply: impl FnOnce(&T) -> Result<(), String>,
    ) -> Option<Result<(), String>> {
        if found != self.last_found {
            (self.last_found, self.is_reported) = (found, false);
            return None;
        }
        if found.as_ref() == Ok(&self.in_use) {
            return None;
        }
        let outcome = found.and_then(|found| apply(&found).map(|()| self.in_use = found));
        let was_reported = std::mem::replace(&mut self.is_reported, true);
        (outcome.is_ok() || !was_reported).then_some(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_applied_once_it_has_stood_still() {
        let (mut follower, mut applied) = (Follower::new("old"), Vec::new());
        for found in ["old", "old", "", "ne", "new", "new", "new"] {
            follower.look(Ok(found), |found| {
                applied.push(*found);
                Ok(())
            });
        }
        assert_eq!(applied, ["new"]);
    }

    #[test]
    fn a_failure_is_reported_once_and_tried_again() {
        let mut follower = Follower::new("old");
        let refusal = || Some(Err("early".to_owned()));
        assert_eq!([(); 3].map(|()| follower.look(Ok("new"), |_| Err("early".into()))), [None, refusal(), None]);
        assert_eq!(follower.in_use, "old");
        assert_eq!([(); 2].map(|()| follower.look(Ok("new"), |_| Ok(()))), [Some(Ok(())), None]);

        let missing = [(); 3].map(|()| follower.look(Err("missing".into()), |_| unreachable!()));
        assert_eq!((missing, follower.in_use), ([None, Some(Err("missing".into())), None], "new"));
    }
}
