//! Counts what the transport tells a user who logs at the usual level.

use std::sync::atomic::{AtomicUsize, Ordering};

use tracing::{Event, Level, Metadata, Subscriber, span};

static NOTICES: AtomicUsize = AtomicUsize::new(0);

pub fn listen() {
    tracing::subscriber::set_global_default(Listener).unwrap();
}

pub fn count() -> usize {
    NOTICES.load(Ordering::Relaxed)
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target().starts_with("rankwise_net::shm")
    }

    fn event(&self, _: &Event<'_>) {
        NOTICES.fetch_add(1, Ordering::Relaxed);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
