//! The model as the specification states it, one number at a time.

use super::Progress;
use super::contexts::{CONTEXTS, History, Words, context_hashes, history_of};
use super::counts::{MAX_COUNT, first_writer, is_copied, locate, share_factor};
use super::matches::{MATCHES, Match, ORDERS, best_guess, entries_of, guessed_nibble, target_of};
use super::network::*;
use super::range::{Bounds, RangeCoder};
use super::syntax::Shape;
use crate::error::Result;
use std::array::from_fn;

#[derive(Clone, Copy, Default)]
struct Slot {
    tag: u16,
    counts: [u8; 16],
}

impl Slot {
    fn total(&self) -> u32 {
        self.counts.iter().map(|&count| u32::from(count)).sum()
    }
}

#[derive(Clone, Default)]
struct Stream {
    words: Words,
    matches: [Match; MATCHES],
    /// The newest byte's embedding is first.
    window: [[i32; 4]; WINDOW],
}

/// What a stream writes after a step.
#[derive(Default)]
struct Writes {
    byte: u8,
    slots: Vec<(usize, Slot)>,
    entries: [u32; MATCHES],
}

/// What all streams read during a step.
struct Model<'a> {
    shape: &'a Shape,
    plain: &'a mut [u8],
    slots: Vec<Slot>,
    pointers: Vec<u32>,
    parameters: Vec<Row>,
    step: usize,
}

/// What the network saw and computed for one nibble.
struct Prediction {
    state: usize,
    inputs: Vec<i32>,
    /// Each source has two numbers for each nibble.
    evidence: Vec<[Row; 2]>,
    hidden: Row,
    frequencies: Row,
}

/// Runs all steps. `plain` is the padded block, in which decoders fill in their streams.
pub(crate) fn run(
    shape: &Shape,
    plain: &mut [u8],
    coders: &mut [RangeCoder],
    progress: Progress,
) -> Result<()> {
    let (slots, pointers) =
        (vec![Slot::default(); 1 << shape.table_bits], vec![0; 4 << shape.table_bits]);
    let parameters = first_parameters();
    let mut model = Model { shape, plain, slots, pointers, parameters, step: 0 };
    let (mut streams, mut sizes) = (vec![Stream::default(); shape.streams()], vec![[0; 16]; ROWS]);
    while model.step < shape.steps() {
        let mut gradients = vec![[0; 16]; ROWS];
        let writes: Vec<_> = (streams.iter_mut().zip(&mut *coders).enumerate())
            .map(|(number, (stream, coder))| model.code_byte(number, stream, coder, &mut gradients))
            .collect();
        model.commit(&writes);
        model.learn(&gradients, &mut sizes);
        model.step += 1;
        progress(model.step)?;
    }
    Ok(())
}

fn sum(count: usize, term: impl Fn(usize) -> i32) -> i32 {
    (0..count).map(term).sum()
}

impl Model<'_> {
    fn weight(&self, row: usize, column: usize) -> i32 {
        weight_of(self.parameters[row][column])
    }

    fn code_byte(
        &self,
        number: usize,
        stream: &mut Stream,
        coder: &mut RangeCoder,
        gradients: &mut [Row],
    ) -> Writes {
        let (shape, step, at) = (self.shape, self.step, number * self.shape.steps() + self.step);
        let history = history_of(self.plain, at, step);
        let hashes = context_hashes(shape, self.plain, (number, step), &history, stream.words);
        let mut writes =
            Writes { entries: entries_of(shape, number, &history), ..Writes::default() };
        let guesses = self.find_matches(&mut stream.matches, &writes.entries, &history);

        let last = usize::from(history[history.len() - 1]);
        stream.window.rotate_right(1);
        stream.window[0] =
            from_fn(|part| self.weight(EMBEDDINGS + last / 16 * 4 + part, last % 16));
        let masked = |input: usize| {
            let product = stream.window[input / 4][input % 4] * self.weight(MASK, input / 4);
            ((product + 32) >> 6).clamp(-127, 127)
        };
        let window: Vec<_> = (0..4 * WINDOW).map(masked).collect();

        let (mut high, mut errors) = (None, [0; 16]);
        for known in [self.plain[at] >> 4, self.plain[at] & 15] {
            let slots: [_; CONTEXTS] =
                from_fn(|context| self.find_slot(locate(shape, context, hashes[context], high)));
            let nibbles = guesses.map(|guess| guessed_nibble(guess, high));
            let (features, evidence) = describe(&slots.map(|own| own.1), &stream.matches, nibbles);
            let prediction =
                self.predict(state_of(step, high), [&window, &features[..]].concat(), evidence);
            let bounds: Bounds = from_fn(|end| sum(end, |own| prediction.frequencies[own]) as u32);
            let nibble = coder.code(&bounds, known.into());
            if is_learner(shape, number, step) {
                let own = self.propagate(&prediction, nibble, gradients);
                errors = from_fn(|unit| errors[unit] + own[unit]);
            }
            for (place, mut slot) in
                slots.into_iter().filter(|_| !is_copied(&stream.matches, nibbles, nibble))
            {
                if slot.counts[nibble] == MAX_COUNT {
                    slot.counts = slot.counts.map(|count| count / 2);
                }
                slot.counts[nibble] += 1;
                writes.slots.push((place, slot));
            }
            (writes.byte, high) = (writes.byte << 4 | nibble as u8, Some(nibble));
        }
        if is_learner(shape, number, step) {
            self.propagate_to_window(stream, &history, &errors, gradients);
        }
        for (own, guess) in stream.matches.iter_mut().zip(guesses) {
            own.advance(shape, guess == Some(writes.byte));
        }
        stream.words.advance(writes.byte);
        writes
    }

    /// Lets the table's candidates replace worse matches, and gives the byte that each match guesses.
    fn find_matches(
        &self,
        matches: &mut [Match; MATCHES],
        entries: &[u32; MATCHES],
        history: &History,
    ) -> [Option<u8>; MATCHES] {
        from_fn(|number| {
            let (own, candidate) = (&mut matches[number], self.pointers[entries[number] as usize]);
            if own.is_open_to(candidate) {
                let (at, step) = target_of(self.shape, candidate);
                let pairs = history_of(self.plain, at, step).into_iter().zip(*history).rev();
                let length = pairs.take_while(|(one, other)| one == other).count();
                own.consider(ORDERS[number], candidate, length as u32);
            }
            (own.pointer != 0).then(|| self.plain[target_of(self.shape, own.pointer).0])
        })
    }

    /// Gives the slot that has this tag. If neither has, it gives an empty one in place of the less used.
    fn find_slot(&self, (first, tag): (u32, u16)) -> (usize, Slot) {
        let places = [first as usize, first as usize ^ 1];
        if let Some(place) = places.into_iter().find(|&place| self.slots[place].tag == tag) {
            return (place, self.slots[place]);
        }
        let [one, other] = places.map(|place| self.slots[place].total());
        (places[usize::from(other < one)], Slot { tag, counts: [0; 16] })
    }

    fn predict(&self, state: usize, inputs: Vec<i32>, evidence: Vec<[Row; 2]>) -> Prediction {
        let hidden: Row = from_fn(|unit| {
            let dot =
                sum(INPUTS, |input| inputs[input] * self.weight(HIDDEN_WEIGHTS + input, unit));
            ((dot + (self.parameters[HIDDEN_BIASES + state][unit] >> 10) + 32) >> 6).clamp(0, 127)
        });
        let heads: [Row; 3] = from_fn(|head| {
            from_fn(|column| {
                let dot = sum(16, |unit| {
                    hidden[unit] * self.weight(HEAD_WEIGHTS + 16 * head + unit, column)
                });
                (dot + (self.parameters[HEAD_BIASES + 3 * state + head][column] >> 9) + 8) >> 4
            })
        });
        // A score is a binary logarithm, in units of 1/256.
        let scores: Row = from_fn(|nibble| {
            let weighed = |source: usize| {
                sum(2, |kind| heads[1 + kind][source] * evidence[source][kind][nibble])
            };
            2 * heads[0][nibble] + (sum(SOURCES, weighed) >> 5)
        });
        let top = scores.into_iter().max().expect("there are 16");
        let powers = scores.map(|score| {
            let (whole, fraction) = ((top - score) as u32 / 256, (top - score) as u32 % 256);
            (65_536 - ((fraction * (44_032 - 44 * fraction)) >> 8)) >> whole.min(31)
        });
        let factor = (65_520 << 16) / powers.iter().sum::<u32>();
        let frequencies = powers.map(|power| 1 + ((power * factor) >> 16) as i32);
        Prediction { state, inputs, evidence, hidden, frequencies }
    }

    /// Adds the gradients of the weights and biases for one nibble, and gives the hidden units' errors.
    fn propagate(&self, prediction: &Prediction, nibble: usize, gradients: &mut [Row]) -> Row {
        let Prediction { state, inputs, evidence, hidden, frequencies } = prediction;
        let of_scores: Row =
            from_fn(|own| (frequencies[own] - 65_536 * i32::from(own == nibble) + 8) >> 4);
        let of_kind = |kind: usize| {
            from_fn(|source| match evidence.get(source) {
                Some(evidence) => (sum(16, |own| of_scores[own] * evidence[kind][own]) + 32) >> 6,
                None => 0,
            })
        };
        let of_heads = [of_scores, of_kind(0), of_kind(1)];
        let of_hidden: Row = from_fn(|unit| {
            let weight = |head, column| self.weight(HEAD_WEIGHTS + 16 * head + unit, column);
            let dot =
                sum(3, |head| sum(16, |column| of_heads[head][column] * weight(head, column)));
            // A unit at its ceiling may still be pushed down.
            let is_live = hidden[unit] > 0 && (hidden[unit] < 127 || dot > 0);
            i32::from(is_live) * ((dot + 64) >> 7).clamp(-MAX_HIDDEN_ERROR, MAX_HIDDEN_ERROR)
        });

        let mut add = |row: usize, factor: i32, errors: &Row| {
            gradients[row].iter_mut().zip(errors).for_each(|(sum, error)| *sum += factor * error);
        };
        for (head, errors) in of_heads.iter().enumerate() {
            (0..16).for_each(|unit| add(HEAD_WEIGHTS + 16 * head + unit, hidden[unit], errors));
            add(HEAD_BIASES + 3 * state + head, 32, errors);
        }
        (0..INPUTS).for_each(|input| add(HIDDEN_WEIGHTS + input, inputs[input], &of_hidden));
        add(HIDDEN_BIASES + state, 32, &of_hidden);
        of_hidden
    }

    /// Adds the gradients of the embeddings and the mask, given the hidden units' errors for both nibbles together.
    fn propagate_to_window(
        &self,
        stream: &Stream,
        history: &History,
        errors: &Row,
        gradients: &mut [Row],
    ) {
        for (position, byte) in
            history.iter().rev().map(|&byte| usize::from(byte)).take(WINDOW).enumerate()
        {
            for part in 0..4 {
                let row = HIDDEN_WEIGHTS + 4 * position + part;
                let dot = sum(16, |unit| errors[unit] * self.weight(row, unit));
                let error = ((dot + 128) >> 8).clamp(-MAX_INPUT_ERROR, MAX_INPUT_ERROR);
                gradients[EMBEDDINGS + byte / 16 * 4 + part][byte % 16] +=
                    error * self.weight(MASK, position);
                gradients[MASK][position] += error * stream.window[position][part];
            }
        }
    }

    fn commit(&mut self, writes: &[Writes]) {
        let (streams, first) = (self.shape.streams(), first_writer(self.shape, self.step));
        for stream in (first..streams).chain(0..first) {
            let Writes { byte, slots, entries } = &writes[stream];
            self.plain[stream * self.shape.steps() + self.step] = *byte;
            slots.iter().for_each(|&(place, slot)| self.slots[place] = slot);
            for &entry in entries {
                let pointer = &mut self.pointers[entry as usize];
                *pointer = ((self.step * streams + stream) as u32).max(*pointer);
            }
        }
    }

    /// Moves each parameter against its gradient, measured by the running mean of that gradient's size.
    fn learn(&mut self, gradients: &[Row], sizes: &mut [Row]) {
        let pairs = self.parameters.as_flattened_mut().iter_mut().zip(sizes.as_flattened_mut());
        for ((parameter, size), gradient) in pairs.zip(gradients.as_flattened()) {
            *size += (gradient.abs() - *size) >> memory_bits_at(self.step);
            let sixteenths = gradient / ((*size >> 4) + (gradient.abs() >> 7) + 8);
            *parameter =
                (*parameter - sixteenths * rate_at(self.step)).clamp(-MAX_PARAMETER, MAX_PARAMETER);
        }
    }
}

/// Gives the sources' features and evidence.
fn describe(
    slots: &[Slot; CONTEXTS],
    matches: &[Match; MATCHES],
    nibbles: [Option<usize>; MATCHES],
) -> (Vec<i32>, Vec<[Row; 2]>) {
    let (mut features, mut evidence) = (Vec::new(), Vec::new());
    for slot in slots {
        let counts = slot.counts.map(i32::from);
        let shares = counts.map(|count| (count * share_factor(slot.total()) as i32) >> 8);
        features.extend([
            log_of(slot.total()),
            shares.iter().max().expect("there are 16") / 2,
            sum(16, |nibble| 7 * counts[nibble].min(1)),
            best_guess(matches, nibbles).map_or(0, |nibble| shares[nibble] / 2),
        ]);
        // This is close to the logarithm of the count.
        let logs = counts
            .map(|count| (25 * count).min(3 * count + 30).min(count + 50).min(count / 4 + 70));
        evidence.push([logs, shares]);
    }
    for (own, nibble) in matches.iter().zip(nibbles) {
        features.extend(nibble.map_or([0; 4], |nibble| {
            let support = sum(CONTEXTS, |context| evidence[context][1][nibble]);
            [32, log_of(own.length), 7 * own.misses.count_ones() as i32, support / 16]
        }));
        let at_guess = |value| from_fn(|other| if nibble == Some(other) { value } else { 0 });
        evidence.push([at_guess(64), at_guess(log_of(own.length))]);
    }
    (features, evidence)
}
