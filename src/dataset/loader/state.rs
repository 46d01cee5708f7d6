//! A loader's position, and saving and restoring it.

use super::options::{Fit, LoaderOptions};
use super::order::Shares;
use crate::error::{Error, Result};
use std::collections::BTreeMap;

/// A loader's position as named numbers, to be stored in any format. It is the same on every rank, so one rank can
/// save it for all. A loader with another batch size or world size can go on from it.
pub type SavedState = BTreeMap<String, u64>;

/// A loader's position, from which only a loader with the same batch size and world size can go on.
/// [`SavedState`] has no such limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// The current epoch, counted from 0.
    pub epoch: u64,
    /// The number of batches that have been yielded in this epoch.
    pub batch: usize,
    /// A checksum of the dataset's length and of the options that decide what a batch holds.
    pub settings: u32,
}

impl State {
    /// Rebuilds a state from its saved numbers.
    pub fn new(epoch: u64, batch: usize, settings: u32) -> Self {
        Self { epoch, batch, settings }
    }
}

const VERSION: u64 = 2;
/// The checksum in a [`State`] always covers this many of the settings, and the later ones only if they are not 0.
const ALWAYS_SUMMED: usize = 8;
/// To name the setting in which a [`State`] differs, values up to this one are tried.
const LARGEST_GUESS: u64 = 1 << 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub epoch: u64,
    /// This many of the epoch's draws were used with another batch size or world size. Batches count from after them.
    pub start: usize,
    pub batch: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Number,
    Flag,
    /// The value is a checksum of the option, or 0 if that is not set.
    Checksum,
}

#[derive(Clone, Copy)]
struct Setting {
    name: &'static str,
    kind: Kind,
    value: u64,
}

impl Setting {
    /// The error for a state in which this setting has another value.
    fn refuse(self, saved: u64) -> Error {
        let Self { name, kind, value } = self;
        let words = name.replace('_', " ");
        Error::invalid(match (kind, saved, value) {
            (Kind::Number, ..) => format!(
                "the state was saved with the {words} {saved}, and this loader's {name} is {value}"
            ),
            (_, 0, _) => format!("the state was saved without {name}, and this loader has it"),
            (_, _, 0) => format!("the state was saved with {name}, and this loader lacks it"),
            _ => format!("the state was saved with another {name} than this loader has"),
        })
    }
}

/// Gives a checksum that is never 0.
fn checksum_of(numbers: impl IntoIterator<Item = u64>) -> u64 {
    let mut checksum = crc32fast::Hasher::new();
    numbers.into_iter().for_each(|number| checksum.update(&number.to_le_bytes()));
    1 << 32 | u64::from(checksum.finalize())
}

/// All that decides which samples and regions an epoch's batches have.
pub(super) struct Settings {
    /// A [`State`]'s checksum depends on the order of these, so they must not move. A new setting needs a new `VERSION`,
    /// and a place at the end of [`Self::values`].
    list: Vec<Setting>,
    pub shares: Shares,
    /// The number of draws in an epoch, for all ranks together.
    pub draws: usize,
    /// The checksum of the caller's list of samples, or 0 if there is none.
    sampler: u64,
}

impl Settings {
    pub fn of(samples: usize, options: &LoaderOptions) -> Self {
        let number = |name, value| Setting { name, kind: Kind::Number, value };
        let flag = |name, is_set: bool| Setting { name, kind: Kind::Flag, value: is_set.into() };
        let ranges = |name, ranges: &[f64]| {
            let value = if ranges.is_empty() {
                0
            } else {
                checksum_of(ranges.iter().map(|end| end.to_bits()))
            };
            Setting { name, kind: Kind::Checksum, value }
        };
        let list = vec![
            number("dataset_length", samples as u64),
            number("batch_size", options.batch_size as u64),
            number("world_size", options.world_size as u64),
            flag("shuffle", options.shuffle),
            flag("drop_last", options.drop_last),
            flag("flip", options.flip),
            flag("random_crop", options.fit == Fit::RandomCrop),
            number("seed", options.seed),
            ranges("scale", options.scale.as_slice().as_flattened()),
            ranges("resized_crop", options.resized_crop.as_slice().as_flattened().as_flattened()),
            flag("vflip", options.vflip),
            flag("rot90", options.rot90),
            flag("placement", options.placer.is_some()),
            flag("equal_shares", options.equal_shares),
        ];
        Self { list, shares: Shares::of(options), draws: samples, sampler: 0 }
    }

    pub fn set_samples(&mut self, samples: &[usize]) {
        (self.draws, self.sampler) =
            (samples.len(), checksum_of(samples.iter().map(|&sample| sample as u64)));
    }

    /// Counts the batches that each rank has from `start` to the end of the epoch.
    pub fn batches_from(&self, start: usize) -> usize {
        self.shares.batch_count(self.draws - start)
    }

    fn values(&self, start: usize) -> Vec<u64> {
        self.list.iter().map(|setting| setting.value).chain([self.sampler, start as u64]).collect()
    }

    pub fn state_at(&self, Position { epoch, start, batch }: Position) -> State {
        State { epoch, batch, settings: summed(&self.values(start)) }
    }

    /// Checks a state against these settings. `start` is that of the loader's present position.
    pub fn position_of(
        &self,
        State { epoch, batch, settings }: State,
        start: usize,
    ) -> Result<Position> {
        let Some(start) =
            [0, start].into_iter().find(|&start| summed(&self.values(start)) == settings)
        else {
            return Err(self.explain(settings));
        };
        if batch > self.batches_from(start) {
            return Err(Error::invalid(format!(
                "the state is at batch {batch}, which is past the end of an epoch"
            )));
        }
        Ok(Position { epoch, start, batch })
    }

    /// Looks for one setting whose change gives this checksum.
    fn explain(&self, checksum: u32) -> Error {
        let sampler = Setting { name: "sampler", kind: Kind::Checksum, value: self.sampler };
        for (at, &setting) in self.list.iter().chain([&sampler]).enumerate() {
            let reach = if setting.kind == Kind::Number { LARGEST_GUESS } else { 1 };
            let nearby = setting.value.saturating_sub(reach)..=setting.value.saturating_add(reach);
            let mut values = self.values(0);
            let gives_checksum = |&guess: &u64| {
                values[at] = guess;
                summed(&values) == checksum
            };
            if let Some(saved) = (0..=reach).chain(nearby).find(gives_checksum) {
                let advice = match setting.name {
                    "batch_size" | "world_size" => {
                        "; a state of version 1 cannot change that, so load it as it was and save it again"
                    }
                    _ => "",
                };
                return setting.refuse(saved).followed_by(advice);
            }
        }
        Error::invalid(
            "the state is of a loader with another dataset length, batch size, world size or seed, \
             or one that shuffles, crops, flips or drops differently",
        )
    }

    pub fn save(&self, position: Position) -> SavedState {
        let own = [
            ("version", VERSION),
            ("epoch", position.epoch),
            ("start", position.start as u64),
            ("batch", position.batch as u64),
            ("settings", self.state_at(position).settings.into()),
            ("draws", self.draws as u64),
            ("sampler", self.sampler),
        ];
        let settings = self.list.iter().map(|setting| (setting.name, setting.value));
        own.into_iter().chain(settings).map(|(name, value)| (name.into(), value)).collect()
    }

    /// Gives the position from which this loader yields just the draws that the saved one had yet to yield.
    pub fn load(&self, state: &SavedState) -> Result<Position> {
        let number = |name: &str| {
            state
                .get(name)
                .copied()
                .ok_or_else(|| Error::invalid(format!("the state lacks {name:?}")))
        };
        let count = |name| Ok(usize::try_from(number(name)?).unwrap_or(usize::MAX));
        let (version, epoch, batch) = (number("version")?, number("epoch")?, count("batch")?);
        if version == 1 {
            return self.position_of(State::new(epoch, batch, number("settings")? as u32), 0);
        } else if version != VERSION {
            return Err(Error::unknown(format_args!("the state's version {version}")));
        }
        for setting in &self.list {
            let saved = number(setting.name)?;
            if saved != setting.value
                && !matches!(setting.name, "batch_size" | "world_size" | "equal_shares")
            {
                return Err(setting.refuse(saved));
            }
        }
        let shares = Shares {
            batch_size: count("batch_size")?,
            world_size: count("world_size")?,
            are_equal: number("equal_shares")? != 0,
            ..self.shares
        };
        let (start, draws) = (count("start")?, count("draws")?);
        let left =
            draws.checked_sub(start).filter(|_| shares.batch_size > 0 && shares.world_size > 0);
        let Some(left) = left.filter(|&left| batch <= shares.batch_count(left)) else {
            return Err(Error::invalid("the state's numbers do not fit together"));
        };
        // Between two epochs, it does not matter which samples the last one had.
        if (start, batch) == (0, 0) {
            return Ok(Position { epoch, start, batch });
        } else if batch == shares.batch_count(left) {
            return Ok(Position { epoch, start: 0, batch: self.batches_from(0) });
        }
        let sampler = number("sampler")?;
        if (sampler, draws) != (self.sampler, self.draws) {
            let setting = Setting { name: "sampler", kind: Kind::Checksum, value: self.sampler };
            let mut error = setting
                .refuse(sampler)
                .followed_by("; the epoch's list of samples must stay the same");
            if shares.world_size != self.shares.world_size {
                error = error.followed_by(", and it may depend on world_size, which has changed");
            }
            return Err(error);
        }
        if shares == self.shares {
            return Ok(Position { epoch, start, batch });
        }
        Ok(Position { epoch, start: start + shares.draws_in(batch, left), batch: 0 })
    }
}

/// Gives the checksum that a [`State`] has of these values of the settings.
fn summed(values: &[u64]) -> u32 {
    let (always, later) = values.split_at(ALWAYS_SUMMED);
    let later =
        (0..).zip(later).filter(|(_, value)| **value != 0).flat_map(|(at, &value)| [at, value]);
    checksum_of(always.iter().copied().chain(later)) as u32
}
