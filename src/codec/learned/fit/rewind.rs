//! Undoes the steps of a fit that has diverged. A sharp distribution that loses its samples gets no gradient back from them,
//! so such a fit would never recover.

/// The loss is judged over stretches of this many steps.
pub(super) const STRETCH: usize = 50;
/// A stretch has diverged if its loss is this many times that of the last good one.
const DIVERGED: f32 = 1.06;
/// Each rewind raises that bar this much, so that one lucky stretch cannot hold a fit back for ever.
const LENIENCY: f32 = 1.02;

pub(super) struct Rewinder<T> {
    /// These are the states at the start of this stretch, and of the last good one.
    current: T,
    good: T,
    good_loss: f32,
}

impl<T: Clone> Rewinder<T> {
    pub fn new(state: &T) -> Self {
        Self { current: state.clone(), good: state.clone(), good_loss: f32::INFINITY }
    }

    /// Ends a stretch that had this mean loss, and sets the state back if that is too high or is not a number.
    pub fn end_stretch(&mut self, state: &mut T, loss: f32) {
        if loss <= DIVERGED * self.good_loss {
            std::mem::swap(&mut self.good, &mut self.current);
            self.good_loss = loss;
        } else {
            state.clone_from(&self.good);
            self.good_loss *= LENIENCY;
        }
        self.current.clone_from(state);
    }
}

#[test]
fn a_diverged_stretch_goes_back_to_the_start_of_the_last_good_one() {
    let mut rewinder = Rewinder::new(&0);
    let stretches = [(1, 9.0), (2, 8.0), (3, 12.0), (4, f32::NAN), (5, 8.1)];
    let states = stretches.map(|(mut state, loss)| {
        rewinder.end_stretch(&mut state, loss);
        state
    });
    assert_eq!(states, [1, 2, 1, 1, 5]);
}
