//! A recording's samples along a line, and which of them is shown.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use throng_archive::recording::{Recording, Sample};

/// A recording, and all its samples.
pub struct Listed {
    pub recording: Arc<Recording>,
    samples: Vec<Sample>,
    /// How far along the line each sample is. That is its time, except where the clock was set back.
    places: Vec<Duration>,
}

impl Listed {
    pub fn new(recording: Arc<Recording>) -> Self {
        let samples = Vec::from_iter(recording.samples());
        let step = |pair: &[Sample]| {
            let (then, now) = (&pair[0].summary, &pair[1].summary);
            now.time.duration_since(then.time).unwrap_or(then.interval)
        };
        let later = samples.windows(2).scan(Duration::ZERO, |place, pair| {
            *place = place.saturating_add(step(pair));
            Some(*place)
        });
        let places = samples
            .first()
            .map(|_| Duration::ZERO)
            .into_iter()
            .chain(later)
            .collect();
        Self {
            recording,
            samples,
            places,
        }
    }
}

pub struct Timeline {
    /// The sample that is, or is about to be, on the screen.
    pub current: Sample,
    /// It is `None` until the samples have been listed, which waits for the first frame.
    pub listed: Option<Listed>,
    /// Whether they are to be listed, again or for the first time.
    pub is_old: bool,
    pub is_playing: bool,
    /// How many times the stretch on the screen has been halved.
    zoom: u32,
    /// How many columns it has. Drawing sets it.
    pub width: usize,
}

impl Timeline {
    pub fn new(current: Sample) -> Self {
        Self {
            current,
            listed: None,
            is_old: true,
            is_playing: false,
            zoom: 0,
            width: 1,
        }
    }

    fn samples(&self) -> &[Sample] {
        self.listed.as_ref().map_or(&[], |it| &it.samples)
    }

    fn places(&self) -> &[Duration] {
        self.listed.as_ref().map_or(&[], |it| &it.places)
    }

    fn index(&self) -> usize {
        let after = self
            .samples()
            .partition_point(|one| one.position <= self.current.position);
        after.saturating_sub(1)
    }

    /// Goes to a sample, or to the last. Returns whether that is another.
    fn go_to(&mut self, index: usize) -> bool {
        let sample = self.samples().get(index).or(self.samples().last()).copied();
        sample.is_some_and(|sample| std::mem::replace(&mut self.current, sample) != sample)
    }

    /// Moves by so many samples. Returns whether it could move at all.
    pub fn step(&mut self, samples: isize) -> bool {
        self.go_to(self.index().saturating_add_signed(samples))
    }

    /// Moves to the busiest sample of the next or the previous column that has any.
    pub fn step_column(&mut self, is_forward: bool) -> bool {
        let own = self.indices(self.column());
        let next = if is_forward {
            Some(own.end)
        } else {
            own.start.checked_sub(1)
        };
        let Some(next) = next.filter(|&index| index < self.samples().len()) else {
            return false;
        };
        let load = |&index: &usize| {
            self.samples()[index]
                .summary
                .percents
                .into_iter()
                .flatten()
                .sum::<f32>()
                .to_bits()
        };
        self.go_to(
            self.indices(self.column_of(next))
                .max_by_key(load)
                .unwrap_or(next),
        )
    }

    /// Halves or doubles the stretch on the screen.
    pub fn zoom(&mut self, is_in: bool) -> bool {
        let can_zoom = if is_in {
            self.column_length() > self.current.summary.interval
        } else {
            self.zoom > 0
        };
        if can_zoom {
            self.zoom = if is_in { self.zoom + 1 } else { self.zoom - 1 };
        }
        can_zoom
    }

    /// The time that one column stands for.
    pub fn column_length(&self) -> Duration {
        let whole = self.places().last().copied().unwrap_or_default();
        let length = (whole / self.width as u32 + Duration::from_nanos(1))
            .div_f64(2f64.powi(self.zoom as i32));
        length
            .max(self.current.summary.interval)
            .max(Duration::from_millis(1))
    }

    fn column_of(&self, index: usize) -> u128 {
        self.places().get(index).map_or(0, |place| {
            place.as_nanos() / self.column_length().as_nanos()
        })
    }

    /// The current sample's column, counted from the start of the recording.
    fn column(&self) -> u128 {
        self.column_of(self.index())
    }

    fn indices(&self, column: u128) -> Range<usize> {
        let length = self.column_length().as_nanos();
        let start = |column: u128| {
            self.places()
                .partition_point(|place| place.as_nanos() < column * length)
        };
        start(column)..start(column + 1)
    }

    /// The samples of each column on the screen, and which column has the current one. A column between
    /// a sample and the one that follows it has the first.
    pub fn visible(&self) -> (Vec<&[Sample]>, usize) {
        let (samples, width) = (self.samples(), self.width as u128);
        let end = self.column_of(samples.len().saturating_sub(1)) + 1;
        let first = self
            .column()
            .saturating_sub(width / 2)
            .min(end.saturating_sub(width));
        let of_column = |column| match self.indices(column) {
            Range { start, end }
                if start == end
                    && (1..samples.len()).contains(&start)
                    && samples[start].follows(&samples[start - 1]) =>
            {
                &samples[start - 1..start]
            }
            indices => &samples[indices],
        };
        (
            (first..end.min(first + width)).map(of_column).collect(),
            (self.column() - first) as usize,
        )
    }
}
