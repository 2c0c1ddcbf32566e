//! Opens what `status`, `findings` and `watch` show: a local campaign, or a copy of a farm that is kept in the user's
//! cache.

use super::options::ExistingCampaign;
use crate::campaign::farm::Mirror;
use crate::model::content_name;
use crate::report::text;
use crate::store::Campaign;
use crate::sync::{self, Remote};
use crate::sys::Stop;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Source {
    #[command(flatten)]
    pub campaign: ExistingCampaign,
    /// Show the whole farm that uses this store
    #[arg(long, value_name = "URL", conflicts_with = "campaign")]
    pub store: Option<String>,
}

impl Source {
    pub fn open(&mut self) -> Result<Campaign> {
        self.mirror()?;
        self.campaign.open()
    }

    /// Like [`Source::open`], but a background thread keeps the copy of a farm up to date until `stop`. The thread
    /// holds the copy's lock while any node is running, so that the copy shows as running too.
    pub fn follow(&mut self, stop: &Stop) -> Result<Campaign> {
        if let Some((mut mirror, lock, mut running)) = self.mirror()? {
            let (campaign, stop, mut lock) = (self.campaign.open()?, stop.clone(), (running > 0).then_some(lock));
            std::thread::spawn(move || {
                while stop.sleep(sync::interval(running)) {
                    // Errors are ignored here: while the store is down, the last statistics stay on show.
                    if let Some(held) = lock.take().or_else(|| campaign.try_take().ok()?) {
                        running = mirror.refresh(&held).unwrap_or(running);
                        mirror.notes.clear();
                        lock = (running > 0).then_some(held);
                    }
                }
            });
        }
        self.campaign.open()
    }

    /// Updates the copy of the farm. Returns its mirror, its lock and the number of running nodes. Returns `None` if no
    /// store was named, or if another command is already updating the copy.
    fn mirror(&mut self) -> Result<Option<(Mirror, Campaign, usize)>> {
        let Some(store) = self.store.as_deref().map(Remote::open).transpose()? else { return Ok(None) };
        let place =
            [store.url.clone()].into_iter().chain(["AWS_ENDPOINT_URL", "AWS_ENDPOINT"].iter().flat_map(std::env::var));
        let copies = crate::toolchain::cache_folder(&format!(
            "farm-{:.16}",
            content_name(place.collect::<String>().as_bytes())
        ))?;
        let mut mirror = Mirror::new(store, false);
        let path = copies.join(mirror.edition()?);
        for old in crate::store::names(&copies)?.iter().map(|name| copies.join(name)).filter(|old| *old != path) {
            if let Ok(Some(_lock)) = Campaign::open(&old).and_then(|old| old.try_take()) {
                std::fs::remove_dir_all(old)?;
            }
        }
        let lock =
            if Campaign::is_in(&path) { Campaign::open(&path)?.try_take()? } else { Some(Campaign::take(&path)?) };
        self.campaign.campaign = path;
        let Some(lock) = lock else { return Ok(None) };
        let running = mirror.refresh(&lock)?;
        text::say_notes(&mirror.notes);
        Ok(Some((mirror, lock, running)))
    }
}
