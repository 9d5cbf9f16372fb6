//! Keeps answers that are slow to work out. Each is worked out once, however many ask for it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use crate::error::Error;

const MOST_KEPT: usize = 16;

pub struct Cached<V> {
    pub value: V,
    /// Of what it was made from.
    pub edition: u64,
    pub finished: Instant,
    pub cost: Duration,
}

struct Entry<V> {
    making: Arc<tokio::sync::Mutex<()>>,
    latest: watch::Sender<Option<Arc<Cached<V>>>>,
}

pub struct Memo<K, V>(Mutex<VecDeque<(K, Arc<Entry<V>>)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Send + Sync + 'static> Memo<K, V> {
    fn entry(&self, key: K) -> Arc<Entry<V>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = entries.iter().position(|(own, _)| *own == key).and_then(|at| entries.remove(at));
        let entry = kept.map_or_else(
            || Entry { making: Arc::default(), latest: watch::Sender::new(None) }.into(),
            |(_, entry)| entry,
        );
        entries.truncate(MOST_KEPT - 1);
        entries.push_front((key, entry.clone()));
        entry
    }

    /// An answer that is not fresh is made anew. If that outlasts `patience`, it goes on, and the old answer is given.
    pub async fn get(
        &self,
        key: K,
        edition: u64,
        patience: Duration,
        is_fresh: impl Fn(&Cached<V>) -> bool,
        make: impl Future<Output = Result<V, Error>> + Send + 'static,
    ) -> Result<Arc<Cached<V>>, Error> {
        let entry = self.entry(key);
        let latest = || entry.latest.borrow().clone();
        let old = latest();
        let renew = async {
            let turn = entry.making.clone().lock_owned().await;
            if let Some(fresh) = latest().filter(|made| is_fresh(made)) {
                return Ok(fresh);
            }
            let entry = entry.clone();
            let making = tokio::spawn(async move {
                let (_turn, began) = (turn, Instant::now());
                let made =
                    Arc::new(Cached { value: make.await?, edition, finished: Instant::now(), cost: began.elapsed() });
                entry.latest.send_replace(Some(made.clone()));
                Ok(made)
            });
            making.await?
        };
        match old {
            Some(old) if is_fresh(&old) => Ok(old),
            Some(old) => tokio::time::timeout(patience, renew).await.unwrap_or(Ok(old)),
            None => renew.await,
        }
    }
}
