//! Stopping nodes at named steps, and making them break promises. Only a debug build has these hooks.

use std::fs;

use crate::{Folder, Options, wait_until};

#[derive(Default)]
pub struct Hooks(Folder);

impl Hooks {
    /// The same options, with every node obeying these hooks.
    pub fn on(&self, options: Options) -> Options {
        let (name, value) = self.variable();
        Options { node: options.node.env(name, value), ..options }
    }

    /// Returns the environment variable that makes a process obey these hooks.
    pub fn variable(&self) -> (&'static str, String) {
        ("BITSHARD_TEST_HOOKS", self.0.join(""))
    }

    /// Plants a bug. `node/src/hooks.rs` has their names.
    pub fn sabotage(&self, how: &str) {
        self.0.write(how, "");
    }

    pub fn pause_at(&self, step: &str) {
        self.0.write(&format!("pause-{step}"), "");
    }

    pub async fn reached(&self, step: &str) {
        let marker = self.0.path().join(format!("reached-{step}"));
        wait_until(&format!("a node to reach the step {step}"), async || marker.exists()).await;
    }

    /// Lets the nodes that wait at the step go on. The next to reach it waits again.
    pub fn pass(&self, step: &str) {
        let _ = fs::remove_file(self.0.join(&format!("reached-{step}")));
    }

    pub fn resume(&self, step: &str) {
        fs::remove_file(self.0.join(&format!("pause-{step}"))).expect("the step was paused");
        self.pass(step);
    }
}
