//! burn saves no random generator, so a resumed run would repeat the first epoch's shuffle and dropout.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use burn::data::dataloader::{DataLoader, DataLoaderIterator};
use burn::tensor::Device;

/// A loader that makes each epoch's random numbers depend only on which epoch it is.
pub struct Seeded<B> {
    loader: Arc<dyn DataLoader<B>>,
    device: Device,
    epochs_done: usize,
    shuffles: AtomicUsize,
}

impl<B: 'static> Seeded<B> {
    pub fn wrap(
        loader: Arc<dyn DataLoader<B>>,
        device: &Device,
        epochs_done: usize,
    ) -> Arc<dyn DataLoader<B>> {
        Arc::new(Self { loader, device: device.clone(), epochs_done, shuffles: AtomicUsize::new(0) })
    }
}

impl<B: 'static> DataLoader<B> for Seeded<B> {
    fn iter(&self) -> Box<dyn DataLoaderIterator<B> + '_> {
        // Each `iter` draws a shuffle, so pass over those of the epochs that are done.
        while self.shuffles.fetch_add(1, Ordering::Relaxed) < self.epochs_done {
            drop(self.loader.iter());
        }
        self.device.seed(self.shuffles.load(Ordering::Relaxed) as u64);
        self.loader.iter()
    }

    fn num_items(&self) -> usize {
        self.loader.num_items()
    }

    fn to_device(&self, device: &Device) -> Arc<dyn DataLoader<B>> {
        Self::wrap(self.loader.to_device(device), device, self.epochs_done)
    }

    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<B>> {
        Self::wrap(self.loader.slice(start, end), &self.device, self.epochs_done)
    }
}
