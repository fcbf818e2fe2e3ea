//! A setting that can be replaced while the process runs, such as a certificate.

use std::sync::{Arc, RwLock};

/// Clones share the value. There is always one, so replacing a credential can never leave a server without any.
pub struct Live<T>(Arc<RwLock<Arc<T>>>);

impl<T> Live<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(value))))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.read().expect("no holder panics").clone()
    }

    pub fn set(&self, value: T) {
        *self.0.write().expect("no holder panics") = Arc::new(value);
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
